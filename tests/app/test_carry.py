"""What `CARRY` lists travels from the sender to the job, and on to all that the job leads to."""

import json
from contextvars import ContextVar

import pytest

from redis_tasks import ConfigurationError, InvalidArguments, task
from tests.support.sources import program

variable = ContextVar("variable")

BABEL = """
    import datetime, flask, flask_babel

    @task
    def localize():
        ledger.record("saw", f"{flask_babel.get_locale()} {flask_babel.get_timezone()}")
        noon = datetime.datetime(2030, 1, 1, 12)
        local, utc = flask_babel.to_user_timezone(noon), flask_babel.to_utc(noon)
        ledger.record("converted", f"{local:%H:%M} {utc:%H:%M}")

    @task
    def link():
        ledger.record("link", flask.url_for("orders"))

    @task
    def crash():
        os.abort()
"""
IN_A_REQUEST = "with app.test_request_context('/?language=de_CH&zone=Asia/Tokyo'): localize.delay()"


@pytest.mark.parametrize("eager", [False, True], ids=["worker", "eager"])
def test_a_context_variable_goes_wherever_the_job_leads(project, front_end, eager):
    source = program(__file__, "carrying")
    app = project(source, front_end, CARRY=" shop.tasks.request_id", EAGER=eager)
    app.run("plain.delay('unset'); request_id.set((7, None)); None")
    app.run("import contextlib\nwith contextlib.suppress(ValueError): send_everything()")
    if not eager:
        app.worker()
    seen = {e.key: e.data["request_id"] for e in app.ledger.wait_for("saw", count=8)}
    assert seen.pop("unset") == "'none'"
    assert set(seen.values()) == {"(7, None)"} and len(seen) == 7


def test_a_carried_job_needs_no_route_and_an_old_worker_would_defer_it(connect, redis_server):
    @task
    def nothing():
        pass

    connect(redis_server.url, carry=[f"{__name__}:variable"])
    token = variable.set(None)
    assert nothing.plan().build(b"{}", 0, "0" * 20).route is None
    nothing.delay()
    variable.set(object())
    with pytest.raises(InvalidArguments, match=r"CARRY: .*variable can't travel"):
        nothing.delay()
    variable.reset(token)
    nothing.delay()
    without, carrying = map(json.loads, redis_server.client.lrange("{rt:default}:ready", 0, -1))
    assert (carrying["v"], carrying["carried"]) == (2, {f"{__name__}.variable": [None]})
    assert (without["v"], "carried" in without, "meta" in carrying) == (1, False, False)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("langauge", "Did you mean language"),
        ("Language", "needs Django, or a Flask app with Flask-Babel"),
        ("nowhere.variable", "can't import nowhere.variable"),
        ("os.sep", "is a str, not a ContextVar"),
    ],
)
def test_a_bad_entry_is_named(connect, entry, message):
    with pytest.raises(ConfigurationError, match=message):
        connect("redis://localhost:1", carry=[entry]).hooks  # noqa: B018


def test_djangos_language_and_time_zone_travel_only_if_listed(project):
    source = """
        from django.utils import timezone, translation

        def look():
            ledger.record("saw", f"{translation.gettext('Yes')} {timezone.localtime():%z}")

        plain = task(look, name="plain")

        @task
        async def coroutine():
            look()
    """
    sends = """
        for zone in ("Asia/Tokyo", timezone.get_fixed_timezone(-90)):
            with translation.override("de"), timezone.override(zone):
                plain.delay()
                coroutine.delay()
        plain.delay()
    """
    for carry, expected in (
        (["Language", "TIMEZONE"], ["Ja +0900"] * 2 + ["Ja -0130"] * 2 + ["Yes +0000"]),
        ([], ["Yes +0000"] * 5),
    ):
        app = project(source, "django", CARRY=carry)
        app.run(sends)
        app.burst("-t", "1")
        assert sorted(app.ledger.keys("saw")) == expected


@pytest.fixture
def babel_app(project):
    files = {"app.py": program(__file__, "babel_app")}
    return lambda **options: project(BABEL, "flask", files=files, **options)


def test_flask_babels_locale_and_zone_travel(babel_app):
    config = "SERVER_NAME, PREFERRED_URL_SCHEME = 'shop.example', 'https'"
    app = babel_app(CARRY="language, timezone", config=config)
    app.run(IN_A_REQUEST)
    app.run("link.delay()")  # the selectors can't run without a request
    app.burst()
    assert app.ledger.keys("saw") == ["de_CH Asia/Tokyo"]
    assert app.ledger.keys("converted") == ["21:00 03:00"]
    assert app.ledger.keys("link") == ["https://shop.example/orders"]


def test_a_view_can_change_or_force_flask_babels_choice_between_sends(babel_app):
    app = babel_app(CARRY="language, timezone")
    app.run("""
        import flask, flask_babel
        with app.test_request_context("/?language=de_CH&zone=Asia/Tokyo"):
            localize.delay()
            flask.request.args = {"language": "fr", "zone": "Europe/Paris"}
            with flask_babel.force_locale("it"):
                localize.delay()
                localize.delay()
            localize.delay()
    """)
    app.burst("-t", "1")
    expected = ["de_CH Asia/Tokyo", "fr Europe/Paris", "it Europe/Paris", "it Europe/Paris"]
    assert sorted(app.ledger.keys("saw")) == expected


@pytest.mark.parametrize("on_root_too", [False, True])
def test_the_apps_logger_hears_once_of_each_dead_job_and_of_the_setting_it_lacks(
    babel_app, on_root_too
):
    app = babel_app(config=f"LOG_TO_ROOT_TOO = {on_root_too}")
    app.run(IN_A_REQUEST)
    app.run("link.delay(); work.delay('a')")
    app.burst()
    app.run("crash.delay()")
    output = app.burst().output
    crashed, linked, localized = sorted(x for x in app.ledger.keys("logged") if "as dead" in x)
    assert "Crash" in crashed and "SERVER_NAME" in linked
    assert 'add "language" to CARRY' in localized
    assert output.count("as dead") == 1
