"""Numba kernels, which are compiled at import so that no request ever waits for the compiler.

`@kernel` reads a function's annotations and compiles it for exactly those types. The array types here therefore
tell both mypy and Numba what an argument is. Those that end in `Out`, and `Accumulators`, may be written to.
"""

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
    """Compiles `function` for exactly the argument types that it declares.

    It runs without Python's lock, and divides by zero as NumPy does.
    """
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
    """A helper for kernels. Numba's cache does not notice an edit to one that is in another file.

    It cannot allocate, because reference counting is turned off: that would cost two atomic steps for each array
    in each call.
    """
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function))


# Three instructions that Numba lacks follow. Each function gives its signature, and what writes its LLVM code.


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of the item whose array and flat position are the first two arguments."""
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
        pointer = ir.IntType(8).as_pointer()
        flag = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        address = builder.bitcast(_address(context, builder, signature, arguments), pointer)
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # For reading, into the nearest cache, as data.

    return types.void(array, types.int64), generate


# load_word(bytes, offset) and store_word(bytes, offset, word) move eight bytes at once, at any alignment.
# prefetch(array, flat position) starts a cache miss early.
load_word = intrinsic(_load_word)
store_word = intrinsic(_store_word)
prefetch = intrinsic(_prefetch)


@inlined
def copy_bytes(target: BytesOut, end: int, source: Bytes, start: int, length: int) -> int:
    """Appends bytes at `end`, and gives the new end. For short texts this is much faster than a slice."""
    if length < 8:
        for offset in range(length):
            target[np.uint64(end + offset)] = source[np.uint64(start + offset)]
    else:
        for offset in range(0, length - 8, 8):
            store_word(target, end + offset, load_word(source, start + offset))
        # The last word may overlap the one before it.
        store_word(target, end + length - 8, load_word(source, start + length - 8))
    return end + length


def python_two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum of two numbers or arrays, and exactly what the rounding lost (Knuth's TwoSum)."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


two_sum = inlined(python_two_sum)
