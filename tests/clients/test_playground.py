import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)>'$(echo é)"
SQUARES = {
    "description": MARKUP,
    "inputs": [{"name": "x", "dtype": "float64", "shape": ["N"], "differentiable": True}],
    "stages": [{"name": "y", "expr": "x * x"}],
    "outputs": ["y"],
}

expect.set_options(timeout=180_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "run scripts/install-test-tools.sh"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page, which must throw nothing and ask nothing of any other host."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:

        def visit(server, path="/"):
            page = context.new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            page.on("request", lambda sent: sent.url.startswith((server.url, "data:")) or faults.append(sent.url))
            page.goto(server.url + path)
            return page

        yield visit
    assert not faults


@pytest.fixture
def page(visit, server):
    return settled(visit(server))


def settled(page):
    expect(page.locator("#views")).to_have_attribute("aria-busy", "false")
    return page


def run(page, pipeline, **inputs):
    page.locator("#editor textarea").fill(pipeline if isinstance(pipeline, str) else json.dumps(pipeline, indent=1))
    for name, text in inputs.items():
        page.get_by_label(f"Value of {name}").fill(text)
    page.get_by_role("button", name="Run").click()
    settled(page)


def test_every_example_runs_and_is_explained(page):
    for example in page.locator("#example option").all():
        page.get_by_label("Example").select_option(example.get_attribute("value"))
        assert settled(page).locator("#problem").is_hidden(), page.locator("#problem").text_content()
        assert page.locator("#results :is(.curve path, canvas)").count() >= 1
        assert page.locator("#graph .output").count() >= 1
        assert page.locator("#adjoint pre").text_content()
        assert page.locator("#kernels pre").count() >= 1


def test_an_edit_gives_its_numbers(page, tmp_path):
    run(page, SQUARES, x='[1.5, -2, "NaN"]')
    assert page.locator("#results td").all_text_contents()[:6] == ["2.25", "4", "NaN", "3", "-4", "NaN"]
    (tmp_path / "x.csv").write_text("x\n10\n")
    page.locator("input[type=file]").set_input_files(tmp_path / "x.csv")
    expect(page.get_by_label("Value of x")).not_to_have_value('[1.5, -2, "NaN"]')
    run(page, SQUARES)
    assert page.locator("#results td").all_text_contents() == ["100", "20"]


def test_an_error_is_marked_at_its_place(page):
    run(page, SQUARES | {"stages": [{"name": "é", "expr": "x"}, {"name": "y", "expr": "é * é * nobody + 1"}]})
    assert page.locator("#editor mark").text_content() == "nobody"
    assert "/stages/1/expr, column 9" in page.get_by_role("alert").text_content()
    run(page, '{"inputs": [],\n "stages": [] "outputs": []}')
    assert page.locator("#editor mark").text_content() == '"'
    run(page, SQUARES, x="[[1], [2, 3]]")
    assert page.get_by_label("Value of x").get_attribute("aria-invalid") == "true"


def test_markup_stays_text(page):
    run(page, SQUARES | {"inputs": [{"name": MARKUP, "shape": [MARKUP]}]})
    assert "<img src=x" in page.get_by_role("alert").text_content()
    assert page.locator("#inputs .name").text_content() == MARKUP
    assert page.locator("main img").count() == 0


def test_a_job_shows_its_loss_and_gives_its_solution(page):
    page.get_by_role("button", name="Minimize").click()
    page.get_by_role("button", name="Use as inputs").wait_for(timeout=180_000)
    assert "converged" in page.locator("#job .progress").text_content()
    assert "L" in page.locator("#job .progress path").get_attribute("d")
    page.get_by_role("button", name="Use as inputs").click()
    assert float(page.get_by_label("Value of pitch").input_value()) == pytest.approx(3, abs=0.02)


def test_a_key_opens_the_service_and_copied_calls_work_without_holding_it(visit, keyed_server):
    page = settled(visit(keyed_server))
    assert "unauthorized" in page.get_by_role("alert").text_content()
    page.get_by_label("API key").fill("sesame")
    page.get_by_label("API key").press("Enter")
    run(settled(page), SQUARES, x="[1.5, -2]")
    page.get_by_role("tab", name="Copy the call").click()
    for language, interpreter, printed in ("curl", "sh", "[3.0,-4.0]"), ("Python", sys.executable, "[ 3., -4.]"):
        page.get_by_label(f"Copy as {language}").click()
        expect(page.get_by_label(f"Copy as {language}")).to_have_text("Copied")
        code = page.evaluate("navigator.clipboard.readText()")
        assert "sesame" not in code
        environment = os.environ | {"GRADPIPE_API_KEY": "sesame"}
        assert printed in subprocess.check_output([interpreter, "-c", code], env=environment, text=True)


def test_the_api_reference_lists_the_routes(visit, keyed_server):
    expect(visit(keyed_server, "/docs").get_by_text("/v1/tensors/file", exact=True)).to_be_visible()


def test_only_the_pages_files_are_served(server):
    assert server.client.get("/static/%2e%2e/settings.py").status_code == 404
