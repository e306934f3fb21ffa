"""Finds a task by its name. Only an import adds to it, so a job can't name anything else.

A job carries only the name, so a name must mean one function. It can be declared again for an
equal function, or when the code that declared it runs anew: a module, an app factory or a test.
"""

import inspect
import os
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, FrameType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeAlias

from redis_tasks.config.options import Options
from redis_tasks.errors import ConfigurationError
from redis_tasks.utils import validators

if TYPE_CHECKING:
    from redis_tasks.tasks.decorator import Task

AnyTask: TypeAlias = "Task[..., Any, Any]"
Tasks: TypeAlias = dict[str, AnyTask]

registry: Tasks = {}
# A framework adds a function that gives one of its apps' own tasks, and None for other values.
APP_TASKS: list[Callable[[Any], Tasks | None]] = []

_TEST_RUNNERS = ("_pytest.", "unittest.case")
_IMMUTABLE = (str, bytes, int, float, bool)
_EMPTY = object()
_names_at: dict[str, set[str]] = {}  # by the place in the source


class Declaration:
    """Where a task's function was written, and what was running when it was declared."""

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
        self.app_tasks: Tasks | None = None
        self._caller, self._run = self._find_caller()
        self.is_temporary = self._caller.startswith("<")

    def _find_caller(self) -> tuple[str, object]:
        """The nearest module or test on the stack, and an object that is new each time it runs."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            if code.co_name == "<module>":
                file = code.co_filename  # at a prompt, it is a word such as "<stdin>"
                return file if file.startswith("<") else os.path.realpath(file), code
            if module.startswith(_TEST_RUNNERS):
                return "<test>", frame
            if self.app_tasks is None and APP_TASKS:
                found = (tasks(value) for tasks in APP_TASKS for value in frame.f_locals.values())
                self.app_tasks = next((tasks for tasks in found if tasks is not None), None)
            if code.co_name.startswith("test_") or code.co_name == "test":
                return "<test>", frame
            frame = frame.f_back
        return "", None

    def can_replace(self, old: "Declaration") -> bool:
        if _equal(old.function, self.function, set()):
            return True
        runs_anew = self._caller == old._caller and self._run is not old._run
        if runs_anew and not self.is_temporary:  # a module may have been edited before its reload
            return self.file == old.file
        return self.place == old.place and (runs_anew or self.is_for_another_app(old))

    def is_for_another_app(self, other: "Declaration") -> bool:
        ours, theirs = self.app_tasks, other.app_tasks
        return ours is not None and theirs is not None and ours is not theirs


def own_function(function: Any) -> Any:
    """The app's function. An adapter that calls it has it as `_task_function`."""
    return getattr(function, "_task_function", function)


def held_by(function: Any) -> tuple[Any, ...]:
    """The values of the variables that a function takes from the functions around it."""
    return tuple(map(_value_of, getattr(function, "__closure__", None) or ()))


def register(new: AnyTask, options: Options) -> None:
    names, declaration = (new.name, *options.aliases), new.declaration
    for name in names:
        if name in registry and not declaration.can_replace(registry[name].declaration):
            raise _clash(name, registry[name].declaration, declaration)
    neighbours = _names_at.setdefault(declaration.place, set())
    if new.name not in neighbours or new.name not in registry:
        for known in (registry[name].declaration for name in neighbours if name in registry):
            if known.place == declaration.place and known.module != declaration.module:
                declaration.other_module = known.module if _is_copy(known, declaration) else None
                break
    check_one_name(new, options)
    neighbours.add(new.name)
    for tasks in (registry, declaration.app_tasks):
        if tasks is not None:
            tasks.update(dict.fromkeys(names, new))


def check_one_name(task: AnyTask, options: Options) -> None:
    """Schedules and limits are kept by name, so a second name would double or split them."""
    other = task.declaration.other_module
    if other and (options.cron or options.every or options.merges or options.is_limited):
        raise ConfigurationError(
            f"{task.name}: {task.declaration.file} is imported both as {other} and as "
            f"{task.declaration.module}. The task has two names, so its schedule would fire twice "
            "and its limits would be split. Import it by one path, or give the task a fixed name=."
        )


def check_usable(task: AnyTask) -> None:
    """A task from an earlier test may have lost its name to a different function."""
    ours, theirs = task.declaration, registry.get(task.name, task).declaration
    if not (ours.is_for_another_app(theirs) or _equal(ours.function, theirs.function, set())):
        raise _clash(task.name, ours, theirs)


def _is_copy(known: Declaration, new: Declaration) -> bool:
    """Whether both modules are the file in which the function was written."""
    files = (getattr(sys.modules.get(str(d.module)), "__file__", None) for d in (known, new))
    return all(file and os.path.realpath(file) == new.file for file in files)


def _clash(name: str, old: Declaration, new: Declaration) -> ConfigurationError:
    if old.place != new.place:
        return ConfigurationError(
            f"two tasks are named {name}: {old.place} and {new.place}. Give one a name="
        )
    return ConfigurationError(
        f"two tasks are named {name}: {new.place} made two different functions, as a loop, a "
        "factory or a decorator without functools.wraps does. Give each its own name="
    )


def _equal(old: Any, new: Any, seen: set[tuple[int, int]]) -> bool:
    """Whether two functions, or two values that they hold, are sure to behave alike."""
    if old is new or (id(old), id(new)) in seen:
        return True
    if new is _EMPTY:  # the variable is set later: a task may refer to itself, or to its app
        return _is_task(old) or any(tasks(old) is not None for tasks in APP_TASKS)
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
        return held_by(value), value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
    if type(value) is MethodType:
        return value.__func__, value.__self__
    if type(value) is partial:
        return value.func, value.args, tuple(value.keywords.items())
    if _is_task(value):
        return (value.function,)
    return value if type(value) is tuple else None


def _is_task(value: Any) -> bool:
    return type(inspect.getattr_static(value, "declaration", None)) is Declaration


def _value_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _EMPTY
