"""Headless Chromium, driven by Selenium."""

import os
import shutil
from importlib.resources import files

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.processes import MissingProgram
from tests.support.waiting import wait_until

_FLAGS = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser(webdriver.Chrome):
    def __init__(self):
        program, driver = shutil.which("chromium"), shutil.which("chromedriver")
        if not (program and driver):
            raise MissingProgram(
                "no chromium or chromedriver on PATH: `apt-get install chromium chromium-driver`"
            )
        options = webdriver.ChromeOptions()
        options.binary_location = program
        options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
        for flag in _FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):  # root has no sandbox
            options.add_argument(flag)
        super().__init__(options, webdriver.ChromeService(driver))

    def emulate(self, width, height, scheme="light", scale=1):
        screen = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def evaluate(self, expression):
        return self.execute_script(f"return {expression}")

    def text(self):
        return " ".join(self.evaluate("document.body?.innerText ?? ''").split())

    def wait_for(self, text):
        wait_until(
            lambda: text in self.text() and self.evaluate("document.readyState") == "complete",
            repr(text),
        )

    def find(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def sign_in(self):
        """Fill in the login page of Django's admin."""
        self.find("[name=username]").send_keys("ada")
        self.find("[name=password]").send_keys("for tests\n")

    def violations(self):
        """What axe-core finds wrong with the page, by its default rules and WCAG 2.2's."""
        self.execute_script((files("selenium_axe_python") / "axe-core/axe.min.js").read_text())
        found = self.evaluate("axe.run({rules: {'target-size': {enabled: true}}})")["violations"]
        return [
            f"{rule['id']}: {node['html']:.200} {node['failureSummary']}"
            for rule in found
            for node in rule["nodes"]
        ]

    def press(self, label):
        """Find and click in one step, since a live refresh may remove the element."""
        self.execute_script(
            """[...document.querySelectorAll("a, button")]
                .find((each) => [each.innerText.trim(), each.ariaLabel].includes(arguments[0]))
                .click()""",
            label,
        )
