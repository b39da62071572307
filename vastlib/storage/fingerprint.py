"""Fingerprint a run's custom components: their code, and every value that this code can read."""

import copyreg
import enum
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import random
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, GetSetDescriptorType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from vastlib.config import Config
from vastlib.storage import bytecode
from vastlib.storage.variable_usage import VariableUsage

Fingerprint = dict[str, str]  # from the name of a part, such as "domain: argument reward", to its digest

# As for the built-in domains, the versions of these packages are recorded in a run but do not identify it.
_UNVERSIONED_PACKAGES = {"vastlib", "torch", "numpy", "numba", *sys.stdlib_module_names}
_SCALAR_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes)
_STATELESS_TYPES = (type(threading.Lock()), type(threading.RLock()))
_STATEFUL_TYPES = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
_HEAP_TYPE_FLAG = 1 << 9  # set for a class that Python code created


class FingerprintError(ValueError):
    """A custom component refers to an object that has no reproducible fingerprint."""


def compute_code_fingerprint(config: Config) -> Fingerprint:
    """Return the digest of each part of the custom components of `config`, by the name of the part.

    The result is the same in every process that would run the same code with the same values. A component of a loaded
    run contributes the fingerprint that was stored with it.

    Raises:
        FingerprintError: If a part has no fingerprint. With `code_version` set, such a part is omitted instead.
    """
    fingerprint: Fingerprint = {}
    for setting, component in config.get_custom_components().items():
        if not component.is_known:
            fingerprint |= component.stored_fingerprint or {}
            continue
        # The first traversal finds the variables that the code writes, and the second leaves them out.
        traversal = _Traversal(component.value, VariableUsage())
        traversal = _Traversal(component.value, VariableUsage(traversal.functions))
        if traversal.failures and config.code_version is None:
            raise FingerprintError(
                f"Cannot fingerprint {setting}: {traversal.failures[0]}. The store could not tell when it changes. "
                "Set code_version (such as code_version=1), and change that whenever your code or its arguments change."
            )
        fingerprint |= {f"{setting}: {name}": digest for name, digest in traversal.parts.items()}
    return fingerprint


def list_changed_parts(old: Fingerprint, new: Fingerprint) -> list[str]:
    """Return the names of the parts whose digest occurs in only one of the two fingerprints."""
    changed = set(old.values()) ^ set(new.values())
    return sorted({name for name, digest in (*old.items(), *new.items()) if digest in changed})


def _compute_digest(*items: object) -> str:
    return hashlib.sha256(repr(items).encode()).hexdigest()[:16]


@functools.cache
def _get_distributions() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


@functools.cache
def _get_installed_version(package: str) -> str | None:
    """Return the version of the top-level `package`, or `None` for the user's code and editable installs."""
    if package in _UNVERSIONED_PACKAGES:
        return ""
    spec = None
    with suppress(ValueError):  # a module without a specification
        spec = None if package == "__main__" else importlib.util.find_spec(package)
    locations = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    if not any({"site-packages", "dist-packages"} & {*Path(location).parts} for location in locations):
        return None
    versions = []
    for distribution in map(importlib.metadata.distribution, sorted({*_get_distributions().get(package, ())})):
        versions.append(distribution.version)
        if distribution.read_text("direct_url.json"):  # from a directory or a repository: edits keep the version
            files = distribution.files or ()
            versions.append(_compute_digest(sorted(f.hash.value for f in files if f.hash and f.suffix == ".py")))
    return " ".join(versions) or None


class _Traversal:
    """Collects the parts of one component: every function, class and variable that is reachable from it."""

    def __init__(self, component: Any, usage: VariableUsage) -> None:
        self.usage = usage
        self.parts: Fingerprint = {}
        self.failures: list[str] = []
        self.functions: list[tuple[CodeType, bool]] = []  # and whether each is a class method or a static method
        self._labels: dict[Any, str] = {}
        self._label_counts: Counter[str] = Counter()
        self._ancestor_ids: list[int] = []
        while isinstance(component, functools.partial):
            for name, value in [*enumerate(component.args), *sorted(component.keywords.items())]:
                label = self._create_label(object(), f"argument {name}")
                self._add_part(label, label, value)
            component = component.func
        self._add_part("the object itself", "", component)

    def _create_label(self, key: Any, name: str) -> str:
        """Return a unique label for `key`. It omits the module, so that code can move between files."""
        self._label_counts[name] += 1
        self._labels[key] = name if self._label_counts[name] == 1 else f"{name} #{self._label_counts[name]}"
        return self._labels[key]

    def _add_part(self, name: str, label: str, value: Any) -> None:
        ancestor_ids, self._ancestor_ids = self._ancestor_ids, []
        try:
            self.parts[name] = _compute_digest(label, self._encode(value))
        except Exception as error:  # __reduce_ex__ of an arbitrary object can raise anything
            self.failures.append(f"{name} has no reproducible value ({error})")
        self._ancestor_ids = ancestor_ids

    def _add_variable(self, part: str, kinds: Sequence[str], name: str, value: Any, label: str | None = None) -> None:
        """Add the variable `name` as `part`, unless the code writes it. Then it must be irrelevant to the result."""
        if not (writers := self.usage.find_writers(kinds, name, value)):
            self._add_part(part, label or part, value)
        elif not self.usage.is_irrelevant(kinds, name, value):
            self.failures.append(f"{part} is read, and {writers[0].co_qualname} changes it")

    def _add_global(self, namespace: Mapping[str, Any], path: Sequence[str], is_attribute: bool = False) -> str | None:
        """Add the global variable at the start of `path`, and return its label."""
        name, module_name = path[0], namespace.get("__name__")
        value, kinds = namespace.get(name), ("variable", "attribute") if is_attribute else ("variable",)
        if name not in namespace or name.startswith("__") or self.usage.is_irrelevant(kinds, name, value):
            return None  # also for built-ins and `__file__`
        if isinstance(value, ModuleType) and len(path) > 1 and not self._add_package(value.__name__):
            return self._add_global(vars(value), path[1:], is_attribute=True)
        if isinstance(value, type | FunctionType) and not self.usage.find_writers(kinds, name, value):
            return self._encode(value)
        if (module_name, name) not in self._labels:
            label = self._create_label((module_name, name), name)
            self._add_variable(f"global {module_name}.{name}", kinds, name, value, label)
        return self._labels[module_name, name]

    def _add_package(self, module_name: str | None) -> bool:
        """Return whether the module belongs to an installed package, and if so add that package's version."""
        package = (module_name or "__main__").partition(".")[0]
        if version := _get_installed_version(package):
            self.parts[f"version of {package}"] = _compute_digest(package, version)
        return version is not None

    def _encode(self, value: Any) -> str:
        """Return text that determines `value`. A user's class or function is added as a part, and gives its label."""
        if type(value) in _SCALAR_TYPES:
            return repr(value)
        if id(value) in self._ancestor_ids:
            return f"cycle {self._ancestor_ids.index(id(value))}"
        if isinstance(value, type):
            return self._encode_class(value)
        if isinstance(value, FunctionType):
            return self._encode_function(value)
        self._ancestor_ids.append(id(value))
        try:
            return _compute_digest(*self._encode_object(value))
        finally:
            self._ancestor_ids.pop()

    def _encode_object(self, value: Any) -> list[Any]:
        torch, encode = sys.modules.get("torch"), self._encode
        if type(value) in (list, tuple):
            return [type(value).__name__, *map(encode, value)]
        if type(value) in (dict, MappingProxyType):
            return ["dict", *map(encode, value.items())]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(encode, value))]
        if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
            content = encode(value.tolist()) if value.dtype.hasobject else hashlib.sha256(value.tobytes()).hexdigest()
            return [str(value.dtype), value.shape, content]
        if torch and isinstance(value, torch.Tensor):
            content = value.detach().to_dense().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return [str(value.dtype), tuple(value.shape), value.requires_grad, encode(content)]
        if isinstance(value, ModuleType):
            if self._add_package(value.__name__):
                return [value.__name__]
            return [self._add_global(vars(value), (name,), is_attribute=True) for name in _list_variables(value)]
        if isinstance(value, enum.Enum):
            return [encode(type(value)), value.name, encode(value.value)]
        if isinstance(value, property):
            return [encode((value.fget, value.fset))]
        if isinstance(value, classmethod | staticmethod):
            function = value.__func__
            is_function = isinstance(function, FunctionType)
            return [type(value).__name__, self._encode_function(function, True) if is_function else encode(function)]  # type: ignore[arg-type]
        if isinstance(value, functools.cached_property):
            return [encode(value.func)]
        if isinstance(value, _STATELESS_TYPES):
            return []
        if isinstance(value, _STATEFUL_TYPES):
            raise TypeError(f"the state of a {type(value).__name__} object changes with each use")
        if "__wrapped__" in getattr(value, "__dict__", ()) and self._add_package(type(value).__module__):
            return [encode(value.__wrapped__)]  # lru_cache or numba.njit, without what they have cached
        if hasattr(value, "__self__") and (name := getattr(value, "__name__", None)):  # a built-in or a bound method
            module_name = getattr(value, "__module__", None) or type(value.__self__).__module__
            if getattr(sys.modules.get(module_name), name, None) is value and self._add_package(module_name):
                return [module_name, name]  # such as random.choice, whose generator training seeds
        return self._encode_pickle_state(value)

    def _encode_pickle_state(self, value: Any) -> list[Any]:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # a named singleton
            return [self._encode(type(value)), reduced]
        constructor, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if isinstance(state, dict):
            kinds = () if self._add_package(type(value).__module__) else ("instance",)  # only the user's code is read
            state = {
                name: item
                for name, item in sorted(state.items(), key=lambda pair: str(pair[0]))
                if name != "_np_random"  # a Gymnasium space creates this generator at its first sample
                and not isinstance(getattr(type(value), str(name), None), functools.cached_property)
                and not self.usage.is_irrelevant(kinds, name, item)
            }
        return [self._encode((type(value), constructor, arguments, state or None, [*(items or ())], [*(pairs or ())]))]

    def _encode_class(self, cls: type) -> str:
        if cls in self._labels:
            return self._labels[cls]
        # A class that a library creates for the user, as `make_dataclass` does, cannot be imported from that library.
        imported = functools.reduce(
            lambda parent, name: getattr(parent, name, None),
            cls.__qualname__.split("."),
            sys.modules.get(cls.__module__),
        )
        if self._add_package(cls.__module__) and (imported is cls or not cls.__flags__ & _HEAP_TYPE_FLAG):
            return f"{cls.__module__}.{cls.__qualname__}"
        label, methods = self._create_label(cls, cls.__name__), {}
        attributes = {**vars(cls), **(cls.__members__ if issubclass(cls, enum.Enum) else {})}
        for name, value in sorted(attributes.items()):
            if isinstance(value, FunctionType | property | classmethod | staticmethod):
                methods[name] = value
            elif not (
                isinstance(value, MemberDescriptorType | GetSetDescriptorType)
                or name == "_abc_impl"
                or (name.startswith("_") and name.endswith("_") and not callable(value))  # Python's own bookkeeping
            ):
                self._add_variable(f"attribute {label}.{name}", ("attribute",), name, value)
        self._add_part(f"source of {label}", label, (cls.__bases__, methods))
        return label

    def _encode_function(self, function: FunctionType, is_class_level: bool = False) -> str:
        if function in self._labels:
            return self._labels[function]
        code, namespace = function.__code__, function.__globals__
        is_installed = self._add_package(namespace.get("__name__"))
        if is_installed and not code.co_freevars and "<" not in code.co_qualname:  # neither local nor a lambda
            return f"{namespace['__name__']}.{code.co_qualname}"
        label = self._create_label(function, code.co_qualname)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # an empty cell
                self._add_variable(f"variable {name} of {label}", ("variable",), name, cell.cell_contents)
        defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))
        for name, value in [*defaults, *(function.__kwdefaults__ or {}).items()]:
            kinds = ["default"] if code in self.usage.find_writers(["default"], name, value) else []
            self._add_variable(f"default {name} of {label}", kinds, name, value)
        if is_installed:  # a library's wrapper, whose closure may hold the user's function
            self._add_part(f"source of {label}", label, (namespace["__name__"], bytecode.format_code(code)))
            return label
        self.functions.append((code, is_class_level))
        for name, value in sorted(vars(function).items()):
            if not name.startswith("__"):
                self._add_variable(f"attribute {label}.{name}", ("attribute",), name, value)
        accesses = bytecode.find_accesses(code)
        references = [self._add_global(namespace, access.path) for access in accesses if access.scope == "global"]
        for statement in bytecode.find_imports(code):
            with suppress(ImportError):  # an optional dependency that is not installed
                references += self._add_import(statement, namespace.get("__package__"), accesses)
        self._add_part(f"source of {label}", label, (bytecode.format_code(code), references))
        return label

    def _add_import(
        self, statement: bytecode.Import, package: str | None, accesses: Sequence[bytecode.Access]
    ) -> list[str | None]:
        """Add what a function with these `accesses` uses of an import `statement` in it, and return the labels."""
        module_name = importlib.util.resolve_name(statement.module, package)
        if self._add_package(module_name):
            return []
        module = __import__(module_name, fromlist=statement.names)
        if statement.names:
            return [self._add_global(vars(module), [name], is_attribute=True) for name in statement.names]
        if statement.variable != module.__name__:  # `import package.module as variable`
            module = sys.modules[module_name]
        namespace = {"__name__": module_name, statement.variable: module}
        paths = [access.path for access in accesses if access.path[0] == statement.variable and not access.assigns]
        return [self._add_global(namespace, path) for path in paths]


def _list_variables(module: ModuleType) -> list[str]:
    """Return the public names of a user's module that is used as a whole, without the modules that it imports."""
    return sorted(name for name, value in vars(module).items() if name[0] != "_" and not isinstance(value, ModuleType))
