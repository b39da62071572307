"""Pickle the user's objects for a worker, together with the state of the modules that they use.

cloudpickle copies what `__main__` defines, but only names what a module defines. The worker imports that module anew,
without the globals and class attributes that the caller has assigned since. So these are sent too, and the worker
assigns those that differ from its own.
"""

import functools
import inspect
import io
import pickle
import random
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import EnumType
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

_LRU_CACHE_TYPE = type(functools.cache(len))
# These are bound to the global generators, which training seeds. A pickled copy would carry an unseeded generator.
_RANDOM_FUNCTIONS = {
    id(value): (module, name)
    for module in (random, np.random)
    for name, value in vars(module).items()
    if isinstance(getattr(value, "__self__", None), random.Random | np.random.RandomState)
}
_ENVIRONMENT_BASES = (("gymnasium", "Env"), ("pettingzoo", "AECEnv"), ("pettingzoo", "ParallelEnv"))
_LIBRARY_DIRECTORIES = [
    Path(directory).resolve()
    for directory in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
] + [Path(__file__).resolve().parents[1]]


def serialize(value: Any) -> bytes:
    """Return the pickle of `value` and of the module state that it can reach, for `deserialize`."""
    collector = _StateCollector()
    collector.try_pickle_value(value)
    attributes = list(collector.collect_attributes())
    return _Pickler.dumps((value, attributes), collector.references)


def deserialize(data: bytes) -> Any:
    """Return the value that `serialize` pickled, and apply its module state to this process."""
    value, attributes = pickle.loads(data)
    for owner, name, attribute in attributes:
        with suppress(Exception):  # this process's value is missing or cannot be pickled
            if _Pickler.dumps(_get_attributes(owner)[name]) == _Pickler.dumps(attribute):
                continue
        setattr(owner, name, attribute)
    return value


class _Pickler(cloudpickle.Pickler):
    """cloudpickle with support for functools' caches. It pickles an object in `references` as (owner, name)."""

    references: dict[int, tuple[Any, str]]
    visit: Callable[[Any], None] | None

    @classmethod
    def dumps(cls, value: Any, references: Any = None, visit: Callable[[Any], None] | None = None) -> bytes:
        buffer = io.BytesIO()
        pickler = cls(buffer)
        pickler.references, pickler.visit = references or {}, visit
        pickler.dump(value)
        return buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if reference := self.references.get(id(value)) or _RANDOM_FUNCTIONS.get(id(value)):
            return getattr, reference
        if self.visit:
            self.visit(value)
        if type(value) is _LRU_CACHE_TYPE and not _is_importable(value):
            return _create_lru_cache, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:  # holds a lock before Python 3.12
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def _create_lru_cache(function: Callable, parameters: dict[str, Any]) -> Callable:
    return functools.lru_cache(**parameters)(function)


class _StateCollector:
    """Finds the attributes of the modules, classes and functions that a pickle names, and of those that they name."""

    def __init__(self) -> None:
        self.references: dict[int, tuple[Any, str]] = {}  # the objects of which a worker uses its own instance
        self._visited: dict[int, Any] = {}
        self._owners: list[tuple[Any, bool]] = []  # each with whether it is the user's code
        self._environment_packages = _list_environment_packages()

    def try_pickle_value(self, value: Any) -> bool:
        """Visit all that `value` names, and return whether it can be pickled."""
        try:
            _Pickler.dumps(value, self.references, self._visit_definition)
        except Exception:  # such as a lock or an open file
            return False
        return True

    def collect_attributes(self) -> Iterator[tuple[Any, str, Any]]:
        """Yield the (owner, name, value) of each attribute to send."""
        for owner, is_user_code in self._owners:  # the list grows meanwhile
            for name, value in _get_attributes(owner).items():
                definition = _get_function(value) or value
                self._visit_definition(definition)
                if not is_user_code:  # all else in an installed package is the state of one process
                    if not name.startswith("_") and _is_literal(value):
                        yield owner, name, value
                elif not _is_defined_as(definition, owner, name):
                    if type(value) is not object and self.try_pickle_value(value):  # a sentinel must keep its identity
                        yield owner, name, value
                    else:
                        self.references.setdefault(id(value), (owner, name))

    def _visit_definition(self, value: Any) -> None:
        if (
            not issubclass(type(value), ModuleType | type | FunctionType | _LRU_CACHE_TYPE)
            or id(value) in self._visited
        ):
            return
        self._visited[id(value)] = value
        module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        if module is None:
            return
        is_user_code = _is_user_module(module)
        if not is_user_code and module.__name__.partition(".")[0] not in self._environment_packages:
            return
        if _is_importable(value):
            self._owners.append((value, is_user_code))
            self._visit_definition(module)
        for base in getattr(value, "__bases__", ()):
            self._visit_definition(base)
        if is_user_code and (function := _get_function(value)):
            for name in _list_code_names(function.__code__):  # a function may import a module in its body
                for candidate in (name, f"{module.__package__}.{name}"):
                    self._visit_definition(sys.modules.get(candidate))


def _get_attributes(owner: Any) -> dict[str, Any]:
    """Return the attributes of a module, class or function that a program may assign."""
    if isinstance(owner, EnumType | _LRU_CACHE_TYPE):
        return {}
    attributes = {name: value for name, value in vars(owner).items() if not name.startswith(("__", "_abc_"))}
    if isinstance(owner, FunctionType):
        return attributes | {"__defaults__": owner.__defaults__, "__kwdefaults__": owner.__kwdefaults__}
    return attributes | {name: value for name, value in vars(owner).items() if isinstance(value, FunctionType)}


def _get_function(value: Any) -> FunctionType | None:
    """Return the function `value`, or the one inside a property, a method descriptor or a decorator's object."""
    for name in ("fget", "__func__", "__wrapped__"):
        if type(value) is not FunctionType and inspect.getattr_static(value, name, None) is not None:
            value = getattr(value, name, None)
    value = value.func if type(value) is functools.cached_property else value
    return value if type(value) is FunctionType else None


def _is_defined_as(value: Any, owner: Any, name: str) -> bool:
    """Return whether a `def` or `class` statement made `value` the attribute `name`, as it will in the worker."""
    if not issubclass(type(value), type | FunctionType):
        return False
    expected = (
        (owner.__name__, name) if isinstance(owner, ModuleType) else (owner.__module__, f"{owner.__qualname__}.{name}")
    )
    return (value.__module__, value.__qualname__) == expected


def _is_importable(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__ != "__main__" and sys.modules.get(value.__name__) is value
    with suppress(KeyError, AttributeError):
        found = functools.reduce(getattr, value.__qualname__.split("."), sys.modules[value.__module__])
        return value.__module__ != "__main__" and found is value
    return False


def _is_user_module(module: ModuleType) -> bool:
    """Return whether `module` is outside vastlib, the standard library and the installed packages."""
    location = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    if module.__name__ == "__main__" or location is None:
        return module.__name__ == "__main__"
    return not any(Path(location).resolve().is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES)


def _list_environment_packages() -> set[str]:
    """Return the names of the imported packages that define environments, such as mpe2."""
    classes = [getattr(sys.modules[package], name) for package, name in _ENVIRONMENT_BASES if package in sys.modules]
    for environment_class in classes:  # the list grows meanwhile
        classes += environment_class.__subclasses__()
    return {str(cls.__module__).partition(".")[0] for cls in classes} - {"vastlib", *dict(_ENVIRONMENT_BASES)}


def _list_code_names(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _list_code_names(inner))]


def _is_literal(value: Any) -> bool:
    if type(value) in (tuple, list, set, dict):
        return all(map(_is_literal, value.items() if type(value) is dict else value))
    return type(value) in (bool, int, float, str)
