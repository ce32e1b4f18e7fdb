"""Numba kernels that are compiled at import, from their annotations, so never while serving."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray


def _array(item: Any, dimensions: int = 1, *, written: bool = False) -> Any:
    # Writable arrays convert to read-only ones, so one version serves NumPy arrays and received frames.
    return types.Array(item, dimensions, "C", readonly=not written)


Floats = Annotated[NDArray[np.float64], _array(types.float64)]
Codes = Annotated[NDArray[np.uint32], _array(types.uint32)]
Offsets = Annotated[NDArray[np.int64], _array(types.int64)]
Bytes = Annotated[NDArray[np.uint8], _array(types.uint8)]
Rows = Annotated[NDArray[np.float64], _array(types.float64, 2)]
Accumulators = Annotated[NDArray[np.float64], _array(types.float64, 2, written=True)]
FloatsOut = Annotated[NDArray[np.float64], _array(types.float64, written=True)]
CodesOut = Annotated[NDArray[np.uint32], _array(types.uint32, written=True)]
OffsetsOut = Annotated[NDArray[np.int64], _array(types.int64, written=True)]
BytesOut = Annotated[NDArray[np.uint8], _array(types.uint8, written=True)]
Mask = NDArray[np.bool_]

# Stands for a column that was not given: every weight, or size, is then 1.
ABSENT: Floats = np.empty(0)

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles `function` for exactly the argument types that it declares."""
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values())
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(signature, cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable, as for a service with a read-only install.
        compiled = numba.njit(signature, **options)(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A helper for kernels. Numba's cache does not notice an edit to one that is in another file."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def _load_word(_: Any, text: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(text, types.int64), generate


def _store_word(_: Any, text: Any, offset: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.void(text, types.int64, types.uint64), generate


def _prefetch(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        address = builder.bitcast(_address(context, builder, signature, arguments), pointer)
        builder.call(hint, [address, flag(0), flag(3), flag(1)])

    return types.void(array, types.int64), generate


# load_word(bytes, offset) reads eight bytes at once. prefetch(array, flat position) starts a cache miss early.
load_word = intrinsic(_load_word)
store_word = intrinsic(_store_word)
prefetch = intrinsic(_prefetch)


@inlined
def copy_bytes(target: BytesOut, end: int, source: Bytes, start: int, length: int) -> int:
    """Gives the target's new end."""
    if length < 8:
        for offset in range(length):
            target[np.uint64(end + offset)] = source[np.uint64(start + offset)]
    else:
        for offset in range(0, length - 8, 8):
            store_word(target, end + offset, load_word(source, start + offset))
        store_word(target, end + length - 8, load_word(source, start + length - 8))
    return end + length


@inlined
def two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and what the rounding lost."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)
