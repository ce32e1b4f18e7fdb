"""The models: each one's prior and formulas, with no I/O.

Every subclass of `Model` in this folder that has its own `name` is registered in `MODELS` at import.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from typing import Any

from .base import Model

AnyModel = Model[Any, Any]


def _find_models() -> Iterator[type[AnyModel]]:
    for file in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f".{file.name}", __name__)
        for _, member in inspect.getmembers(module, inspect.isclass):
            if issubclass(member, Model) and "name" in vars(member):
                yield member


MODELS: dict[str, type[AnyModel]] = {model.name: model for model in _find_models()}
