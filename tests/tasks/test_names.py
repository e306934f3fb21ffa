"""A task's name means one function, however often the code that declares it runs."""

import functools
import importlib
import sys
import textwrap

import pytest
from flask import Flask

from flask_integration import RedisTasks
from redis_tasks import ConfigurationError, task
from redis_tasks.app.application import App, activate, current_app
from redis_tasks.app.framework import Framework
from redis_tasks.tasks.registry import registry


@pytest.fixture(autouse=True, scope="module")
def forget_tasks():
    """Only at the end, so that each test meets the tasks of those before it."""
    before = dict(registry)
    yield
    registry.clear()
    registry.update(before)


@pytest.fixture(autouse=True)
def eager():
    previous = activate(App(Framework({"eager": True, "task_defaults": {"result_ttl": 60}})))
    yield
    activate(previous)


def closure(n):
    @task
    def add(x):
        return x + n

    return add


def default(n):
    @task
    def add_default(x, n=n):
        return x + n

    return add_default


def keyword_default(n):
    return task(name="keyword")(lambda x, *, n=n: x + n)


def partial(n):
    function = functools.partial(plus, n)
    function.__name__ = "add_partial"
    return task(function)


def bound(n):
    return task(Adder(n).add_bound)


def wrapped(n):
    return task(name="wrapped")(functools.wraps(increment)(lambda x: increment(x) + n - 1))


def not_wrapped(n):
    return task(without_wraps(increment if n == 1 else decrement))


def one_line(n):
    return task(name="one line")((lambda x: x + 1) if n == 1 else (lambda x: x - 1))


def plus(n, x):
    return n + x


def increment(x):
    return x + 1


def decrement(x):
    return x - 1


def without_wraps(function):
    def wrapper(*args):
        return function(*args)

    return wrapper


class Adder:
    def __init__(self, n):
        self.n = n

    def add_bound(self, x):
        return x + self.n


@pytest.mark.parametrize(
    "make", [closure, default, keyword_default, partial, bound, wrapped, not_wrapped, one_line]
)
def test_a_second_function_from_the_same_line_is_refused(make):
    first = make(1)
    with pytest.raises(ConfigurationError, match="name="):
        make(-1)
    assert first.delay(1).result() == 2


def test_an_equal_function_may_be_declared_again():
    def make(n):
        @task
        def count_down(x):
            return count_down(x - n) if x > 0 else x

        return count_down

    assert [made.delay(3).result() for made in (make(2), make(2))] == [-1, -1]


def test_a_loop_may_name_each_task():
    made = [task(name=f"add {n}")(lambda x, n=n: x + n) for n in (1, -1)]
    assert [one.delay(1).result() for one in made] == [2, 0]


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_test_may_declare_its_task_each_time_that_it_runs(n):
    seen = []

    @task
    def note():
        seen.append(n)

    note.delay()
    assert seen == [n]


def test_a_task_of_an_earlier_test_does_not_run_a_later_function():
    def test_with(n):
        return closure(n)

    earlier = test_with(1).using(queue="mail")
    assert earlier.delay(1).result() == 2
    assert test_with(-1).delay(1).result() == 0
    with pytest.raises(ConfigurationError, match="name="):
        earlier.delay(1)


def create_app(greeting, twice=False):
    activate(App(Framework()))
    app = Flask(greeting)
    app.config["REDIS_TASKS"] = {"EAGER": True}

    @task(result_ttl=60)
    def greet():
        return [app.name, greeting]

    @task(result_ttl=60)
    async def agreet():
        return greet()

    if twice:
        bound(1), bound(-1)
    RedisTasks(app)
    return app, greet, agreet


def test_each_app_of_a_flask_factory_runs_its_own_functions():
    for app, *tasks in [create_app("hello"), create_app("salut")]:
        with app.app_context():
            assert [made.delay().result() for made in tasks] == [[app.name] * 2] * 2
            current_app().import_tasks()  # as its worker does
            assert registry[tasks[0].name] is tasks[0].spec


def test_one_run_of_a_flask_factory_can_not_use_a_name_twice():
    with pytest.raises(ConfigurationError, match="name="):
        create_app("hello", twice=True)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a module that can be imported as `twice` and as `outer.twice`."""
    (tmp_path / "outer").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "outer")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(registry)

    def write(source):
        text = "from redis_tasks import task\n" + textwrap.dedent(source)
        (tmp_path / "outer/twice.py").write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in ("twice", "outer.twice", "outer"):
        sys.modules.pop(name, None)
    for name in registry.keys() - before:
        del registry[name]


MAKE = """
def make(held):
    return task(lambda: held[0])
"""


def test_a_module_may_be_edited_reloaded_and_imported_again(write_module):
    write_module(MAKE + "first = make([1])")
    module = importlib.import_module("twice")
    old = module.first
    write_module("\n\n" + MAKE + "first = make([2])")
    assert importlib.reload(module).first.delay().result() == old.delay().result() == 2
    del sys.modules["twice"]
    assert importlib.import_module("twice").first.delay().result() == 2
    assert importlib.import_module("outer.twice").first.delay().result() == 2


def test_a_module_can_not_use_a_name_twice(write_module):
    write_module(MAKE + "made = [make([]) for _ in range(2)]")
    with pytest.raises(ConfigurationError, match="name="):
        importlib.import_module("twice")


@pytest.mark.parametrize(
    "option",
    ["every=4", "cron='@daily'", "unique=True", "debounce=1", "concurrency=1", "rate_limit='1/s'"],
)
def test_two_paths_can_not_double_a_schedule_or_split_a_limit(write_module, option):
    write_module(f"@task({option})\ndef beat(): ...")
    importlib.import_module("twice")
    with pytest.raises(ConfigurationError, match=r"both as twice and as outer\.twice"):
        importlib.import_module("outer.twice")


def test_two_paths_can_not_split_a_default_limit(write_module):
    activate(App(Framework({"task_defaults": {"concurrency": 1}})))
    write_module("@task\ndef beat(): ...")
    importlib.import_module("twice")
    with pytest.raises(ConfigurationError, match=r"both as twice and as outer\.twice"):
        importlib.import_module("outer.twice").beat.prepare()


def test_tasks_with_fixed_names_are_the_same_under_two_paths(write_module):
    write_module("beats = [task(name=f'beat {n}', every=4)(lambda n=n: n) for n in range(2)]")
    before = set(registry)
    importlib.import_module("twice")
    importlib.import_module("outer.twice")
    assert registry.keys() - before == {"beat 0", "beat 1"}


def test_a_script_that_is_also_imported_can_not_double_its_schedule(project):
    app = project("@task(every=4)\ndef beat(): ...\nimport shop.tasks")
    path = f"{app.env['PYTHONPATH']}:{app.directory}"
    script = app.start("script", [sys.executable, "shop/tasks.py"], env={"PYTHONPATH": path})
    assert script.wait() == 1
    assert "both as __main__ and as shop.tasks" in script.stderr
    assert app.start("script", [sys.executable, "-m", "shop.tasks"]).wait() == 0  # with one name


@pytest.mark.parametrize(
    "method",
    [
        "@task\ndef go(self, n=0): ...",
        "@task(retries=1)\nasync def go(self, n=0): ...",
        "@task\ndef go(this, n=0): ...",
        "@task\n@classmethod\ndef go(cls, n=0): ...",
        "@classmethod\n@task\ndef go(cls, n=0): ...",
        "@task\n@functools.cache\ndef go(self, n=0): ...",
        "@task(name='go')\n@without_wraps\ndef go(self, n=0): ...",
    ],
)
def test_a_method_is_refused(method):
    with pytest.raises((ConfigurationError, RuntimeError)) as caught:
        exec("class Shop:\n" + textwrap.indent(method, "    "), dict(globals()))
    # Python 3.11 wraps an error that `__set_name__` raises.
    assert "@staticmethod" in str(caught.value.__cause__ or caught.value)


def test_a_static_method_works_in_either_order():
    class Shop:
        borrowed = task(increment)

        @staticmethod
        @task
        def above(n=0):
            return n

        @task
        @staticmethod
        async def below(n=0):
            return n

    assert Shop.below.spec.is_async
    for owner in (Shop, Shop()):
        assert owner.above.delay(1).result() == owner.below.delay(1).result() == 1
        assert owner.borrowed.delay(1).result() == 2
