"""The models: pure maths, no I/O. Every `Model` subclass with a `name` in this folder is registered."""

import importlib
import inspect
import pkgutil
from typing import Any

from .base import Model

AnyModel = Model[Any, Any]

MODELS: dict[str, type[AnyModel]] = {
    member.name: member
    for module in pkgutil.iter_modules(__path__)
    for _, member in inspect.getmembers(importlib.import_module(f".{module.name}", __name__), inspect.isclass)
    if issubclass(member, Model) and "name" in vars(member)
}
