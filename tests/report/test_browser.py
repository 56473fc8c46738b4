"""The pages in Chromium, from local files and with no network."""

import base64
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from selenium import webdriver

import gaussmix as gx

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not (program and (driver := shutil.which("chromedriver"))):
        pytest.skip("Chromium and chromedriver are not both on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Chromium's sandbox does not start for root.
    for flag in _FLAGS + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.mark.parametrize("name", ["fit.html", "learn.html"])
def test_a_page_shows_fits_the_screen_and_prints(browser, awkward, name):
    browser.get((awkward / name).as_uri())
    ask = lambda expression: browser.execute_script(f"return {expression}")  # noqa: E731
    assert "<script>alert(1)</script>" in ask("document.body.innerText")
    assert ask("[document.scripts.length, performance.getEntriesByType('resource').length]") == [0, 0]
    assert ask("document.compatMode") == "CSS1Compat"
    widths = ask("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 4
    assert all(widths)
    for width in (375, 1280):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        assert ask("document.documentElement.scrollWidth") <= width
    # Whatever the page's own policy blocked would be logged.
    assert browser.get_log("browser") == []
    assert 2 <= len(re.findall(rb"/Type /Page\b", base64.b64decode(browser.print_page()))) <= 7


def test_a_table_of_estimates_fits_the_page(browser, tmp_path, without_figures):
    path, responses = "examples/penguins.csv", ["bill_length_mm", "bill_depth_mm"]
    rows = pd.read_csv(Path(__file__).parents[2] / path).dropna()
    fit = gx.fit(rows, 2, columns=responses, predictors="body_mass_g", covariates="sex")
    fit.report(page := tmp_path / "study.html", rows, tables=[fit.estimates(rows)])
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    browser.set_window_size(1280, 800)
    browser.get(page.as_uri())
    hidden = (
        "const box = document.querySelector('#results .scroll'); return box.scrollWidth - box.clientWidth"
    )
    assert browser.execute_script(hidden) == 0
