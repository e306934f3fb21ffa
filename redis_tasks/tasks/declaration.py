"""Distinguishes a task that is declared again from another function with the same name.

A job carries only its task's name, so a name must mean one function. A name may be declared again
for an equal function, or when the code that declared it runs anew: a module, a factory or a test.
"""

import inspect
import os
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any

from redis_tasks.utils import validators

# A framework with app factories adds a function here. Given an app, it returns the dict that holds
# that app's tasks by name. Given any other value, it returns None.
APP_TASK_FINDERS: list[Callable[[Any], dict[str, Any] | None]] = []

_TEST_RUNNERS = ("_pytest.", "unittest.case")
_IMMUTABLE = (str, bytes, int, float, bool)
_EMPTY = object()


class Declaration:
    """Where a task's function was written, and which code was running when it was declared."""

    def __init__(self, function: Any) -> None:
        self.function = function = own_function(function)
        written = inspect.unwrap(function)
        while isinstance(written, partial):
            written = inspect.unwrap(written.func)
        code = getattr(written, "__code__", None)
        self.file = os.path.realpath(code.co_filename) if code else ""
        self.place = f"{self.file}:{code.co_firstlineno}" if code else validators.shown(written)
        self.module = getattr(function, "__module__", None)
        self.other_module: str | None = None  # another path under which its file was imported
        self.app_tasks: dict[str, Any] | None = None  # those of the app that was being set up
        self._caller, self._call = self._find_caller()
        self.is_temporary = self._caller.startswith("<")  # it comes from a test or a prompt

    def _find_caller(self) -> tuple[str, object]:
        """Return the nearest module or test on the stack, and a token for this run of it."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            if code.co_name == "<module>":
                file = code.co_filename  # at a prompt, this is a word such as "<stdin>"
                return file if file.startswith("<") else os.path.realpath(file), code
            if module.startswith(_TEST_RUNNERS):
                return "<test>", frame
            if self.app_tasks is None and APP_TASK_FINDERS:
                values = frame.f_locals.values()
                found = (find(value) for find in APP_TASK_FINDERS for value in values)
                self.app_tasks = next((tasks for tasks in found if tasks is not None), None)
            if code.co_name.startswith("test_") or code.co_name == "test":
                return "<test>", frame
            frame = frame.f_back
        return "", None

    def can_replace(self, old: "Declaration") -> bool:
        """Return whether this declaration may take a name that `old` has."""
        if old.is_equivalent(self):
            return True
        runs_anew = self._caller == old._caller and self._call is not old._call
        if runs_anew and not self.is_temporary:  # a module may have been edited before its reload
            return self.file == old.file
        return self.place == old.place and (runs_anew or self.is_for_another_app(old))

    def is_equivalent(self, newer: "Declaration") -> bool:
        return _equal(self.function, newer.function, set())

    def is_for_another_app(self, other: "Declaration") -> bool:
        ours, theirs = self.app_tasks, other.app_tasks
        return ours is not None and theirs is not None and ours is not theirs

    def is_second_import(self, first: "Declaration") -> bool:
        """Return whether both declarations come from one file, imported under two module names."""
        modules = (sys.modules.get(str(each.module)) for each in (first, self))
        files = (getattr(module, "__file__", None) for module in modules)
        return all(file and os.path.realpath(file) == self.file for file in files)


def own_function(function: Any) -> Any:
    """Return the function that the user wrote. An adapter around it sets `_task_function`."""
    return getattr(function, "_task_function", function)


def closure_values(function: Any) -> tuple[Any, ...]:
    """Return the values of the variables that a function takes from the functions around it."""
    return tuple(map(_value_of, getattr(function, "__closure__", None) or ()))


def _equal(old: Any, new: Any, seen: set[tuple[int, int]]) -> bool:
    """Return whether two functions, or two values that they hold, are sure to behave alike."""
    if old is new or (id(old), id(new)) in seen:
        return True
    if new is _EMPTY:  # the variable is set later: a task may refer to itself, or to its app
        return _is_task(old) or any(tasks(old) is not None for tasks in APP_TASK_FINDERS)
    if type(old) is not type(new):
        return False
    if type(old) in _IMMUTABLE:
        return repr(old) == repr(new)  # 0.0 equals -0.0
    if type(old) is FunctionType:
        if old.__code__ != new.__code__ or old.__globals__ is not new.__globals__:
            return False
        seen.add((id(old), id(new)))
    ours, theirs = _contents(old), _contents(new)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return False
    return all(_equal(one, other, seen) for one, other in zip(ours, theirs, strict=True))


def _contents(value: Any) -> tuple[Any, ...] | None:
    if type(value) is FunctionType:  # `isinstance` would wake lazy objects
        return (
            closure_values(value),
            value.__defaults__,
            tuple((value.__kwdefaults__ or {}).items()),
        )
    if type(value) is MethodType:
        return value.__func__, value.__self__
    if type(value) is partial:
        return value.func, value.args, tuple(value.keywords.items())
    if _is_task(value):
        return (value.function,)
    return value if type(value) is tuple else None


def _is_task(value: Any) -> bool:
    spec = inspect.getattr_static(value, "spec", None)
    return type(inspect.getattr_static(spec, "declaration", None)) is Declaration


def _value_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _EMPTY
