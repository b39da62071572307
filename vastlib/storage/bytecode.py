"""Read what a function does and what it refers to from its bytecode.

Unlike source text, bytecode exists for `python -c`, for notebook cells and for unpickled functions, and it holds no
comments.
"""

import bisect
import dis
import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_IGNORED_OPERATIONS = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}  # they depend on line breaks and on the location of imports
_ATTRIBUTE_OPERATIONS = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"}
_STORE_OPERATIONS = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"}
_MUTATING_METHODS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "clear"}


class Access(NamedTuple):
    """One expression that starts at a variable, such as `settings.scale` or `log.append(x)`."""

    scope: str  # of the variable: "global", "closure" or "local"
    path: tuple[str, ...]  # the variable and the attributes that follow it
    reads: bool = True  # whether the value at the end of the path is used, other than to update it
    assigns: bool = False  # `x = ...` or `x += ...`
    mutates: bool = False  # `x[key] = ...` or `x.append(...)`
    tests: bool = False  # `key in x`, `x.get(key)` or `x is None`
    is_constant: bool = False  # whether the assigned value, or the key, is a literal


class Import(NamedTuple):
    """An import statement inside a function."""

    module: str  # with the leading dots of a relative import
    names: tuple[str, ...]  # after `from module import`
    variable: str  # that `import module` binds


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


def _get_instructions(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(code) if instruction.opname not in _IGNORED_OPERATIONS]


def _format_constant(value: Any) -> str:
    if isinstance(value, CodeType):
        return format_code(value)
    if isinstance(value, frozenset):  # its order depends on the hash seed
        return f"{{{sorted(map(_format_constant, value))}}}"
    return repr(value)


@lru_cache(maxsize=4096)
def format_code(code: CodeType) -> str:
    """Return the signature and the instructions of `code` as text, without file name, line numbers and docstrings."""
    instructions = _get_instructions(code)
    offsets = [instruction.offset for instruction in instructions]
    variadic_flags = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    lines = [str((code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, variadic_flags, code.co_varnames))]
    for instruction, following in zip(instructions, [*instructions[1:], instructions[-1]]):
        argument = code.co_consts[instruction.arg or 0] if instruction.opcode in dis.hasconst else instruction.argval
        if instruction.opcode in dis.hasjrel:
            argument = bisect.bisect_left(offsets, argument)
        elif following.opname == "STORE_NAME" and following.argval in ("__doc__", "__firstlineno__"):
            argument = None  # in the body of a nested class
        lines.append(f"{instruction.opname.replace('LOAD_METHOD', 'LOAD_ATTR')} {_format_constant(argument)}")
    for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        lines.append(str([bisect.bisect_left(offsets, offset) for offset in handler[:3]]))
    return "\n".join(lines)


@lru_cache(maxsize=4096)
def find_imports(code: CodeType) -> tuple[Import, ...]:
    """Return the import statements in `code` and in the code nested in it."""
    imports = []
    for instructions in map(_get_instructions, _iterate_code(code)):
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level, names = instructions[index - 2].argval, instructions[index - 1].argval
                store = next(later for later in instructions[index:] if later.opname.startswith("STORE"))
                imports.append(Import("." * level + instruction.argval, names or (), str(store.argval)))
    return tuple(imports)


@lru_cache(maxsize=4096)
def find_accesses(code: CodeType) -> tuple[Access, ...]:
    """Return the accesses to variables in `code` and in the code nested in it."""
    accesses = []
    for instructions in map(_get_instructions, _iterate_code(code)):
        # The operations on a variable, as in `x.y[key] += 1`, all start at the variable's source position.
        expressions = defaultdict(list)
        for index, instruction in enumerate(instructions):
            position = instruction.positions or dis.Positions()
            expressions[index if position.col_offset is None else (position.lineno, position.col_offset)].append(index)
        for indices in expressions.values():
            starts = [i for i in indices if _get_scope(instructions[i], code)]
            # Attributes of any other expression, such as `(a or b).scale`, count as those of a local variable.
            for start in starts or [i for i in indices if instructions[i].opname in _ATTRIBUTE_OPERATIONS][:1]:
                accesses.append(_classify_access(instructions, [i for i in indices if i >= start], code))
    return tuple(dict.fromkeys(accesses))


def _get_scope(instruction: dis.Instruction, code: CodeType) -> str | None:
    if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"):
        return "global"
    if instruction.opname in ("LOAD_DEREF", "STORE_DEREF", "LOAD_CLASSDEREF"):
        return "closure" if instruction.argval in code.co_freevars else "local"
    return "local" if instruction.opname.startswith("LOAD_FAST") else None


def _classify_access(instructions: list[dis.Instruction], indices: list[int], code: CodeType) -> Access:
    first, expression = instructions[indices[0]], [instructions[index] for index in indices]
    operations = {instruction.opname for instruction in expression}
    attributes = [instruction.argval for instruction in expression if instruction.opname in _ATTRIBUTE_OPERATIONS]
    assigns = bool(operations & _STORE_OPERATIONS)
    if assigns and attributes[-2:-1] == attributes[-1:]:
        attributes = attributes[:-1]  # `x.y += 1` names y twice
    method = attributes.pop() if "CALL" in operations and {*attributes[-1:]} & {*_MUTATING_METHODS, "get"} else None
    mutates = method in _MUTATING_METHODS or bool(operations & {"STORE_SUBSCR", "DELETE_SUBSCR"})

    def get_operation(index: int) -> str:
        return instructions[index].opname if index < len(instructions) else ""

    path_end = max([indices[0], *(i for i in indices if instructions[i].opname in _ATTRIBUTE_OPERATIONS)])
    reads = not (assigns or mutates)
    if method in _MUTATING_METHODS:
        call = max(i for i in indices if instructions[i].opname == "CALL")
        # An item, as in `x[key].update()`, may be an object whose method reads its own state.
        reads = get_operation(call + 1) != "POP_TOP" or (method != "append" and "BINARY_SUBSCR" in operations)
        value_index = min(i for i in indices if "CALL" in instructions[i].opname) - 1  # the last argument
    else:
        value_index = indices[0] - 1
    operands = [value_index] if assigns else [value_index, path_end + 1]  # the key follows the path
    return Access(
        _get_scope(first, code) or "local",
        (str(first.argval), *attributes),
        reads=reads,
        assigns=assigns,
        mutates=mutates,
        tests=method in ("get", "setdefault") or get_operation(path_end + 1).endswith(("CONTAINS_OP", "_NONE")),
        is_constant=any(get_operation(index) in ("LOAD_CONST", "LOAD_SMALL_INT") for index in operands),
    )
