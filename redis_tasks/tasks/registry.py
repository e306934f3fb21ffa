"""Finds a task by its name. Only an import adds to the registry, so a job can name nothing else."""

from redis_tasks.app.application import current_app
from redis_tasks.config.options import Options
from redis_tasks.errors import ConfigurationError
from redis_tasks.tasks.declaration import Declaration
from redis_tasks.tasks.spec import ResolvedTask, TaskSpec

registry: dict[str, TaskSpec] = {}  # by name and by alias

_names_at: dict[str, set[str]] = {}  # the names that were declared at each line of source


def find_task(name: str) -> ResolvedTask | None:
    """Return the task with this name or alias, under the current app's settings."""
    spec = registry.get(name)
    return spec.resolve(current_app().settings) if spec else None


def all_tasks() -> list[ResolvedTask]:
    """Return each imported task once, under the current app's settings."""
    settings = current_app().settings
    return [spec.resolve(settings) for spec in dict.fromkeys(list(registry.values()))]


def register(spec: TaskSpec, options: Options) -> None:
    """Add a task, or raise if a different function has one of its names."""
    names, declaration = (spec.name, *options.aliases), spec.declaration
    for name in names:
        if name in registry and not declaration.can_replace(registry[name].declaration):
            raise _clash(name, registry[name].declaration, declaration)
    neighbours = _names_at.setdefault(declaration.place, set())
    if spec.name not in neighbours or spec.name not in registry:
        for known in (registry[name].declaration for name in neighbours if name in registry):
            if known.place == declaration.place and known.module != declaration.module:
                if declaration.is_second_import(known):
                    declaration.other_module = known.module
                break
    spec.check_one_name(options)
    neighbours.add(spec.name)
    for tasks in (registry, declaration.app_tasks):
        if tasks is not None:
            tasks.update(dict.fromkeys(names, spec))


def check_still_registered(spec: TaskSpec) -> None:
    """Raise if a task from an earlier test or prompt has lost its name to a different function."""
    ours, theirs = spec.declaration, registry.get(spec.name, spec).declaration
    if not (ours.is_for_another_app(theirs) or ours.is_equivalent(theirs)):
        raise _clash(spec.name, ours, theirs)


def _clash(name: str, old: Declaration, new: Declaration) -> ConfigurationError:
    if old.place != new.place:
        return ConfigurationError(
            f"two tasks are named {name}: {old.place} and {new.place}. Give one a name="
        )
    return ConfigurationError(
        f"two tasks are named {name}: {new.place} made two different functions, as a loop, a "
        "factory or a decorator without functools.wraps does. Give each its own name="
    )
