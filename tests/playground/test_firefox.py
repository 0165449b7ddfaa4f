"""The main path in Firefox: from a table to a fit, a link and a model."""

import shutil
from pathlib import Path

import pytest
from playground.driver import KEY, READINGS
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

GECKODRIVER = Path(__file__).parents[2] / "build/geckodriver/bin/geckodriver"
ONE_PROCESS = {"fission.autostart": False, "dom.ipc.processCount": 1, "dom.ipc.processPrelaunch.enabled": False}


@pytest.fixture
def firefox():
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    assert binary and GECKODRIVER.exists(), "run scripts/install-test-tools.sh"
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("--headless")
    for name, value in ONE_PROCESS.items():
        options.set_preference(name, value)
    options.timeouts = {"implicit": 25_000}
    with webdriver.Firefox(options, webdriver.FirefoxService(str(GECKODRIVER))) as driver:
        yield driver


def test_a_table_is_fitted_kept_shared_and_published(firefox, server, tmp_path):
    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, f"body:not([inert]) {selector}")

    def reading(text, tag="button"):
        return firefox.find_element(By.XPATH, f'//body[not(@inert)]//{tag}[normalize-space()="{text}"]')

    (table := tmp_path / "gauge.csv").write_text(READINGS)
    firefox.get(server.url)
    find("#key-bar:not([hidden]) input").send_keys(KEY, Keys.ENTER)
    reading("Open").click()
    find("dialog input[type=file]").send_keys(str(table))
    reading("gauge.csv", "strong")
    find(".cm-content").send_keys(Keys.CONTROL, Keys.END)
    find(".cm-content").send_keys("x")
    reading("Line 14, column 1")
    find(".cm-content").send_keys(Keys.BACKSPACE)
    reading("✓ 2 stages", "small")
    reading("Fit").click()
    reading("Start the fit").click()
    find('[aria-label="The fit over the data"] canvas')
    assert "b 1.960 ± 0.061" in find("table[aria-label=Estimates]").text
    reading("Use as inputs").click()

    firefox.refresh()
    reading("Share").click()
    link = find("[aria-label=Link]").get_property("value")
    find("[aria-label=Close]").click()
    firefox.get(link)
    find("#foreign:not([hidden])")
    reading("Run").click()
    assert float(find('[aria-label="model"] td').text) == pytest.approx(1.1)
    reading("Publish").click()
    find("dialog .primary").click()
    reading("gauge@1", "strong")
    reply = server.client.post("/v1/pipelines/gauge/forward", json={"inputs": {"x": [10], "y": [0]}})
    assert reply.json()["outputs"]["model"]["data"] == pytest.approx([20.7])
