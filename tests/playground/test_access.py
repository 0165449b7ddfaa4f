"""The page on a phone, by keyboard, by screen reader, and behind a key."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from playground.driver import KEY, SQUARES
from playwright.sync_api import expect

AXE = Path(__file__).parents[2] / "tools/playground/node_modules/axe-core/axe.min.js"
FAULTS = """async (part) => (await axe.run(part, { resultTypes: ["violations"] })).violations
  .filter(({ impact }) => ["serious", "critical"].includes(impact))
  .map(({ id, nodes }) => [id, nodes.map(({ html }) => html)])"""
OVERHANG = "() => document.documentElement.scrollWidth - innerWidth"


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_every_view_fits_and_passes_axe(visit, width, scheme):
    play = visit(width=width, scheme=scheme)
    play.page.evaluate(AXE.read_text())
    play.settle()

    def audit(part, last_to_appear):
        play[f"{part} {last_to_appear}"].first.wait_for()
        assert play.page.evaluate(FAULTS, part) == []
        assert play.page.evaluate(OVERHANG) == 0

    for tab in "Results", "Fit", "Graph", "Adjoint", "Kernels", "Call":
        play.show(tab)
        audit(f"#{tab.lower()}", ":is(canvas, input, svg, pre)")
    play.start()
    play.card("Fit")
    play.value("pitch").fill("oops")
    play.button("Run").click()
    audit("html", ".input .problem p")
    play.value("pitch").fill("3")
    for dialog, content in ("Open", ".item"), ("Share", "input"), ("Publish", "input"):
        play.button(dialog).click()
        audit("dialog", content)
        play.page.keyboard.press("Escape")


def test_on_a_phone_errors_come_into_view_and_focus_stays(visit):
    play = visit(width=375)
    play.settle()
    for spoil in lambda: play.value("decay").fill("[1, 2]"), lambda: play.write("{,"):
        spoil()
        play["#results figure"].last.scroll_into_view_if_needed()
        play.button("Run").press("Enter")
        play.settle()
        expect(play.problem).to_be_in_viewport(ratio=1)
        assert play.problem.bounding_box()["y"] >= play["header"].bounding_box()["height"]
        expect(play.button("Run")).to_be_focused()

    play["#results figure"].last.scroll_into_view_if_needed()
    place = play.page.evaluate("scrollY")
    play.button("Share").press("Enter")
    play.page.keyboard.press("Escape")
    expect(play.button("Share")).to_be_focused()
    assert play.page.evaluate("scrollY") == place


def test_a_fit_needs_only_the_keyboard(example):
    play = example

    def tab_to(control):
        for _ in range(60):
            if control.evaluate("control => control === document.activeElement"):
                return
            play.page.keyboard.press("Tab")
        pytest.fail(f"Tab doesn't reach {control}")

    tab_to(play.value("pitch"))
    play.page.keyboard.type("2.9")
    play.page.keyboard.press("Control+Enter")
    play.settle()
    expect(play.value("pitch")).to_be_focused()
    tab_to(play["#results-tab"])
    play.page.keyboard.press("ArrowRight")
    tab_to(play.button("Start the fit"))
    play.page.keyboard.press("Enter")
    expect(play["#jobs-tab"]).to_be_focused()
    tab_to(play.button("Use as inputs"))
    play.page.keyboard.press("Enter")
    expect(play.button("Undo")).to_be_focused()
    assert float(play.value("pitch").input_value()) == pytest.approx(3, abs=0.02)


def test_a_key_opens_the_service_and_copied_calls_work_without_holding_it(visit, server):
    play = visit(key="")

    def enter(key):
        play.labelled("API key").fill(key)
        play.labelled("API key").press("Enter")

    expect(play.problem).to_contain_text("Put yours in the field “API key”")
    enter("barley")
    expect(play.problem).to_contain_text("doesn't know the key in the field “API key”")
    enter(KEY)
    play.write(SQUARES, x="[1.5, -2]")
    play.run()
    play.show("Call")
    for language, interpreter, printed in ("curl", "sh", "[3.0,-4.0]"), ("Python", sys.executable, "[ 3., -4.]"):
        play.button(f"Copy as {language}").click()
        expect(play.button(f"Copy as {language}")).to_have_text("Copied")
        code = play.page.evaluate("navigator.clipboard.readText()")
        assert KEY not in code
        environment = os.environ | {"GRADPIPE_API_KEY": KEY}
        assert printed in subprocess.check_output([interpreter, "-c", code], env=environment, text=True)

    server.client.post("/v1/models/squares", json={"pipeline": server.compile(SQUARES)}).raise_for_status()
    enter("guest")
    play.page.goto(f"{server.url}/#model=squares")
    expect(play.labelled("Title")).to_have_value("squares@1")
    play.value("x").fill("[4]")
    play.show("Results")
    play.run()
    assert play.numbers("y") == ["16"]


def test_only_the_pages_files_are_served(server):
    assert server.client.get("/static/%2e%2e/settings.py").status_code == 404
