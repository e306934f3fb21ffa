"""The dashboard in Chromium, served by each framework's own server."""

import pytest
from selenium.webdriver import ActionChains, Keys

from redis_tasks import admin
from tests.support.job_states import bury, send_many
from tests.support.waiting import wait_until

# This makes the page's timer ten times as fast, and counts its rounds.
QUICK_REFRESH = """
    const original = window.setTimeout;
    window.rounds = 0;
    window.setTimeout = (callback, ms, ...rest) => {
        if (callback.name !== "keepFresh") return original(callback, ms, ...rest);
        window.rounds += 1;
        return original(callback, ms / 10);
    };
    refreshNow();
"""
# So that a search takes many requests, however fast the machine is.
SHORT_SEARCHES = """
    from redis_tasks.admin import listing
    listing._SEARCH_TIME = listing._FRUITLESS_SEARCH_TIME = 0
"""
FOCUSED = "document.activeElement.ariaLabel ?? document.activeElement.href ?? null"


def wait_for_rounds(browser, count=2):
    """Wait for refreshes. The second one has both begun and ended after this call."""
    rounds = browser.evaluate("rounds")
    wait_until(lambda: browser.evaluate("rounds") >= rounds + count, "the page to refresh")


def wait_for_indicator(browser, state):
    wait_until(lambda: browser.find("#live").text == state, state)


def first_cells(browser, table):
    cells = f"[...document.querySelectorAll('{table} tbody td:first-child b')]"
    return browser.evaluate(f"{cells}.map((cell) => cell.innerText)")


@pytest.mark.parametrize("front_end", ["django", "flask"])
def test_an_operator_sees_failures_appear_and_retries_them(browser, serve, front_end):
    app = serve(front_end)
    browser.evaluate("window.neverReloaded = true")
    app.run("enqueue_many(fail.prepare(message='<img src=x>') for _ in range(450))")
    app.burst("-l", "critical")
    browser.wait_for("Dead 450")
    browser.wait_for("ValueError <img src=x>")
    assert browser.evaluate("window.neverReloaded")

    browser.press("Retry")
    browser.wait_for("Retry 450 dead jobs?")
    browser.press("Retry 450 dead jobs")
    browser.wait_for("Retried 450 jobs.")
    browser.wait_for("No worker serves default, which holds 450 jobs.")
    browser.press("Pause default")
    browser.wait_for("Paused queue default.")
    assert {"ready": 450, "dead": 0, "paused": True}.items() <= app.counts().items()
    assert [line for line in browser.get_log("browser") if "favicon" not in line["message"]] == []


def test_pause_after_signing_in_again_leads_back_to_the_page(browser, serve):
    serve("django")
    browser.press("Last day")
    browser.wait_for("per 15 min")
    browser.delete_cookie("sessionid")
    browser.execute_script(QUICK_REFRESH)
    wait_for_indicator(browser, "Signed out")
    browser.press("Pause default")
    browser.wait_for("Username")
    browser.sign_in()
    browser.wait_for("Nothing was changed.")
    assert "per 15 min" in browser.text()
    browser.press("Pause default")
    browser.wait_for("Paused queue default.")


def test_the_page_follows_redis_down_and_up_unless_frozen(browser, serve, redis_server):
    serve()
    browser.execute_script(QUICK_REFRESH)
    redis_server.stop()
    wait_for_indicator(browser, "No Redis")
    assert "Redis is unavailable. This page is as it was at" in browser.text()

    browser.refresh()
    assert browser.find("#live").text == "No Redis"
    browser.execute_script(QUICK_REFRESH)
    browser.press("No Redis")
    redis_server.start()
    wait_for_rounds(browser, 3)
    assert "Redis is unavailable" in browser.text()
    browser.press("Frozen")
    browser.wait_for("Throughput")
    wait_for_indicator(browser, "Live")
    assert "Redis is unavailable" not in browser.text()


def test_the_indicator_says_when_the_server_is_slow_or_gone(browser, serve):
    serve()
    browser.execute_script("window.fetch = () => new Promise((_, no) => (window.giveUp = no))")
    browser.execute_script(QUICK_REFRESH)
    wait_for_indicator(browser, "Waiting")
    browser.evaluate("giveUp()")
    wait_for_indicator(browser, "Offline")
    assert "The server doesn't answer." in browser.text()


def test_the_page_refreshes_around_the_cursor_and_is_held_by_a_selection(browser, serve):
    serve()
    browser.press("Jobs")
    browser.wait_for("No ready jobs")
    browser.execute_script(QUICK_REFRESH)
    browser.find("[name=task]").send_keys("half a na")
    send_many(1, "shop.first")
    browser.wait_for("shop.first")
    ActionChains(browser).send_keys("me").perform()
    assert browser.find("[name=task]").get_property("value") == "half a name"
    assert browser.find("#live").text == "Live"

    browser.evaluate("getSelection().selectAllChildren(document.querySelector('td.lead'))")
    wait_for_indicator(browser, "Held")
    send_many(1, "shop.second")
    wait_for_rounds(browser)
    assert "shop.second" not in browser.text()
    browser.evaluate("getSelection().empty()")
    browser.wait_for("shop.second")
    wait_for_indicator(browser, "Live")


def test_tab_goes_through_the_overview_while_it_refreshes(browser, serve):
    serve()
    for queue in ("mail", "media"):
        send_many(1, queue=queue)
    browser.refresh()
    browser.execute_script(QUICK_REFRESH)
    controls = "[...document.querySelectorAll('#queues tbody :is(a, button)')]"
    expected = browser.evaluate(f"{controls}.map((each) => each.ariaLabel ?? each.href)")[:16]
    browser.evaluate(f"{controls}[0].focus()")
    visited = []
    for _ in expected:
        send_many(1, queue="mail")
        wait_for_rounds(browser, 1)
        visited.append(browser.evaluate(FOCUSED))
        ActionChains(browser).send_keys(Keys.TAB).perform()
    assert visited == expected


def test_focus_stays_on_a_row_that_moves_or_leaves(browser, serve):
    serve()
    [leaving] = send_many(1, "shop.leaving", queue="mail")
    send_many(2, queue="media")
    root = browser.current_url
    browser.get(f"{root}?sort=-ready")
    browser.execute_script(QUICK_REFRESH)
    browser.evaluate("document.querySelector('[aria-label=\"Pause mail\"]').focus()")
    send_many(2, queue="mail")
    wait_until(lambda: first_cells(browser, "#queues") == ["mail", "media", "default"])
    assert browser.evaluate(FOCUSED) == "Pause mail"

    browser.get(f"{root}jobs/?queue=mail")
    browser.execute_script(QUICK_REFRESH)
    browser.evaluate("document.querySelector('td.lead a').focus()")
    admin.cancel(leaving)
    wait_until(lambda: browser.evaluate("document.querySelector('tr.gone')"), "a struck-out row")
    assert leaving in browser.evaluate(FOCUSED)
    ActionChains(browser).send_keys(Keys.TAB, Keys.TAB).perform()
    wait_until(lambda: first_cells(browser, "main") == ["shop.work"] * 2, "the row to go")


def test_a_button_submits_once_however_often_it_is_pressed(browser, serve):
    serve()
    bury(3)
    browser.get(f"{browser.current_url}delete-all/")
    submitted = browser.execute_script("""
        let count = 0;
        addEventListener("submit", (event) => (count += !event.defaultPrevented));
        for (const _ of "abc") document.querySelector("main button").click();
        return count;
    """)
    assert submitted == 1
    browser.wait_for("Deleted 3 jobs.")


def test_a_search_goes_on_by_itself(browser, serve):
    serve(source=SHORT_SEARCHES)
    send_many(1, "shop.needle.first")
    send_many(5000)
    send_many(1, "shop.needle.last")
    browser.find("[type=search]").send_keys("NEEDLE\n")
    browser.wait_for("Found 2 jobs. Looked at every job.")
    assert sorted(first_cells(browser, "#results")) == ["shop.needle.first", "shop.needle.last"]
    assert not browser.find("#results").get_property("hidden")


def test_searching_sorting_and_changing_need_no_script(browser, serve):
    serve()
    bury(250)
    send_many(1, queue="mail")
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    browser.refresh()
    assert not browser.find("#live").is_displayed()
    browser.find("#queues th a").click()
    browser.wait_for("Throughput")
    assert browser.find("[aria-sort=ascending]").text == "Queue"
    assert first_cells(browser, "#queues") == ["default", "mail"]

    browser.find("#failures [data-key=retry-all]").click()
    browser.wait_for("Retry 250 dead jobs?")
    browser.find("main button").click()
    browser.wait_for("Retried 200 jobs so far")
    browser.find("main button").click()
    browser.wait_for("Retried 250 jobs.")
    browser.find("[type=search]").send_keys("249\n")
    browser.wait_for("n=249")


def test_the_theme_follows_the_system_until_it_is_switched(browser, serve):
    def is_dark():
        colour = browser.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    serve()
    assert not is_dark()
    browser.emulate(360, 740, "dark")
    assert is_dark()
    browser.press("Switch between light and dark")
    browser.refresh()
    assert not is_dark()
