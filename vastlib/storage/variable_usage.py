"""Tell the variables that configure the user's code from those that this code writes while it runs.

Variables are matched by kind and name. The kinds are "variable" (a global or closure variable), "attribute" (of a
class, module or function), "instance" (an attribute of an instance) and "default" (a parameter's default value).
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from types import CodeType, ModuleType

from vastlib.storage.bytecode import Access, find_accesses

_CONTAINER_TYPES = (list, dict, set, deque)  # on any other object, `add` or `update` need not be a mutation


class VariableUsage:
    """The reads and writes of a set of functions.

    Args:
        functions: The code of each function, and whether it is a class method or a static method.
    """

    def __init__(self, functions: Sequence[tuple[CodeType, bool]] = ()) -> None:
        self._readers: dict[str, set[CodeType]] = defaultdict(set)
        self._writes: dict[tuple[str, str], list[tuple[CodeType, Access]]] = defaultdict(list)
        instance_attributes = set()
        for code, _ in functions:
            for access in find_accesses(code):
                for name in access.path if access.reads else access.path[:-1]:
                    self._readers[name].add(code)
                if access.assigns and _is_through_instance(access):
                    instance_attributes.add(access.path[-1])
        for code, is_class_level in functions:
            if is_class_level and not self._readers[code.co_name]:  # a setter that only the user's script calls
                continue
            for access in find_accesses(code):
                name, kinds = access.path[-1], []
                if not (access.assigns or access.mutates):
                    continue
                if len(access.path) == 1:
                    kinds = ["variable"] if access.scope != "local" else ["default"] * access.mutates
                elif not _is_through_instance(access) or name not in instance_attributes:
                    kinds = ["attribute", "instance"]
                elif code.co_name not in ("__init__", "__post_init__"):
                    kinds = ["instance"]
                for kind in kinds:
                    self._writes[kind, name].append((code, access))

    def _find_writes(self, kinds: Sequence[str], name: str, value: object) -> list[tuple[CodeType, Access]]:
        writes = [write for kind in kinds for write in self._writes.get((kind, name), ())]
        return [(code, access) for code, access in writes if access.assigns or isinstance(value, _CONTAINER_TYPES)]

    def find_writers(self, kinds: Sequence[str], name: str, value: object) -> list[CodeType]:
        """Return the functions that write the variable `name`, of one of `kinds`, whose current value is `value`."""
        return [code for code, _ in self._find_writes(kinds, name, value)]

    def is_irrelevant(self, kinds: Sequence[str], name: str, value: object) -> bool:
        """Return whether the variable is written, but its value cannot affect a result.

        That holds for a counter or log that is never read, and for a cache: a variable that only one function reads,
        and that this function fills with a computed value if a test finds none.
        """
        if not (writes := self._find_writes(kinds, name, value)):
            return False
        readers = self._readers[name]
        if not readers or isinstance(value, ModuleType) or name == "metadata":  # PettingZoo's describes rendering
            return True
        return not isinstance(value, int | float | str) and any(
            readers == {code} and not access.is_constant and _tests_variable(code, name) for code, access in writes
        )


def _tests_variable(code: CodeType, name: str) -> bool:
    return "KeyError" in code.co_names or any(item.tests and item.path[-1] == name for item in find_accesses(code))


def _is_through_instance(access: Access) -> bool:
    """Return whether `access` starts at a local variable such as `self`, and does not lead to a class."""
    return access.scope == "local" and access.path[0] != "cls" and "__class__" not in access.path
