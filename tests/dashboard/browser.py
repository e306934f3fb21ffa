"""Headless Chromium, driven by Selenium."""

import os
import shutil

from selenium import webdriver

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

    def press(self, label):
        """Find and click in one step, since a live refresh may replace the element."""
        self.execute_script(
            """[...document.querySelectorAll("a, button")]
                .find((each) => [each.innerText.trim(), each.ariaLabel].includes(arguments[0]))
                .click()""",
            label,
        )
