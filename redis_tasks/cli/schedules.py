"""The subcommand `schedules`."""

from argparse import ArgumentParser

from redis_tasks import admin
from redis_tasks.cli.arguments import ParsedArgs
from redis_tasks.cli.output import print_json, print_result, print_table_or
from redis_tasks.errors import ConfigurationError

_ACTIONS = ("list", "add", "remove", "pause", "resume", "run")
_ONLY_FOR_ADD = ("task", "json_args", "cron", "every", "timezone")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", default="list", type=str.lower, choices=_ACTIONS)
    add("name", nargs="?", metavar="NAME", help="the schedule; for `list`, a part of its name")
    add("task", nargs="?", metavar="TASK", help="for `add`: the task's full name")
    add("json_args", nargs="?", metavar="JSON", help="for `add`: its arguments by name")
    add("--cron", metavar="LINE", help='for `add`: such as "0 9 * * mon"')
    add("--every", metavar="SECONDS", help="for `add`, instead of --cron")
    add("--timezone", metavar="ZONE", help="for `add`, with --cron")


def run(options: ParsedArgs) -> int:
    action, name = options["action"], options["name"]
    if action != "add" and any(options[each] is not None for each in _ONLY_FOR_ADD):
        raise ConfigurationError("only `schedules add` takes a task, arguments or a timing")
    if action == "list":
        return _list(options)
    if not name or (action == "add" and not options["task"]):
        raise ConfigurationError(f"expected `schedules {action} NAME{' TASK' * (action == 'add')}`")
    result, done = {"name": name.strip(), "action": action}, f"{action.removesuffix('e')}ed"
    if action == "run":
        job_id = admin.run_schedule(name)
        print_result(options["json"], result | {"id": job_id}, job_id)
        return 0
    if action == "add":
        args = admin.read_arguments(options["json_args"] or "{}")
        timing = {each: options[each] for each in ("cron", "every", "timezone")}
        admin.add_schedule(name, options["task"], args=args, **timing)
    elif action != "remove":
        (admin.pause_schedule if action == "pause" else admin.resume_schedule)(name)
    elif not admin.remove_schedule(name):
        raise ConfigurationError(f"no schedule is named {name!r:.120}")
    print_result(options["json"], result, f"{done.capitalize()} {name.strip()}.")
    return 0


def _list(options: ParsedArgs) -> int:
    found = admin.schedules(options["name"])
    if options["json"]:
        print_json(found)
        return 0
    header = ["SCHEDULE", "TASK", "REPEATS", "NEXT (UTC)", "LAST (UTC)", "OUTCOME"]
    print_table_or("No schedules.", header, map(_row, found))
    return 0


def _row(schedule: admin.ScheduleInfo) -> list[object]:
    last = schedule.last_run
    outcome = last and f"{last.state}: {last.error}".removesuffix(": ")
    following = "paused" if schedule.paused else schedule.next_tick
    return [schedule.name, schedule.task, schedule.spec, following, last and last.time, outcome]
