"""Work is kept, saved, shared and published."""

import json
import re

import numpy as np
import onnx
import pytest
from importing.test_onnx import dense
from playground.driver import MARKUP, READINGS, SQUARES, upload, work_file
from playwright.sync_api import expect


def test_work_outlasts_a_reload_the_reference_and_the_examples(play):
    play.write(SQUARES, x="[1, 2]")
    play.labelled("Title").fill("Mine")
    play.editor.press("Control+End")
    play.page.keyboard.type(" unfinished")

    def assert_kept():
        expect(play.value("x")).to_have_value("[1, 2]")
        expect(play.editor).to_contain_text("} unfinished")

    play.reload()
    assert_kept()
    play.labelled("API reference").click()
    expect(play.page.get_by_text("/v1/tensors/file", exact=True)).to_be_visible()
    play.page.go_back()
    assert_kept()
    play.button("Open").click()
    play.page.get_by_role("button", name="Fit a damped wave least").press("ArrowDown")
    assert_kept()
    play.page.keyboard.press("Enter")
    expect(play.value("pitch")).to_have_value("2.5")
    play.button("Open").click()
    play["dialog .item"].filter(has_text="Mine").click()
    assert_kept()


def test_two_tabs_on_one_work_both_keep_their_edits(example, visit):
    play = example
    play.value("pitch").fill("3")
    expect(play.page).to_have_url(re.compile("#work="))
    second = visit(play.page.url, beside=True)
    play.value("pitch").fill("4")
    play.reload()
    second.value("pitch").fill("5")
    expect(second.labelled("Title")).to_have_value("Fit a damped wave (copy)")
    for tab, pitch in (play, "4"), (second, "5"):
        tab.reload()
        expect(tab.value("pitch")).to_have_value(pitch)


def test_a_file_and_a_link_carry_the_data_as_text_and_run_nothing(play, visit):
    play.write(SQUARES)
    play.labelled("Title").fill(MARKUP)
    play.pick("Load a table", upload(f"{MARKUP}.csv", f"x,{MARKUP}\n3,1\n-4,1\n"))
    saved, link = play.download("Save").read_text(), play.link()
    assert '"ref"' not in saved

    other = visit(link)

    def assert_inert_until_run():
        expect(other["#foreign"]).to_be_visible()
        expect(other.labelled("Title")).to_have_value(MARKUP)
        expect(other["#table strong"]).to_have_text(f"{MARKUP}.csv")
        other.reload()
        other.show("Graph")
        other.show("Results")
        assert other["main img"].count() == 0
        assert other.posts == []
        other.run()
        assert other.numbers("y") == ["9", "16"]
        other.posts.clear()

    assert_inert_until_run()
    other.open(upload("saved.json", saved))
    assert_inert_until_run()

    other.page.goto(link[:-20])
    expect(other.problem).to_contain_text("cut short")
    other.button("Open").click()
    other.pick("Open a file", work_file(SQUARES, inputs={"x": {"text": 1}}))
    expect(other["dialog .problem"]).to_contain_text("x.text is not as the playground saves it")


def test_a_table_becomes_a_fitted_model_that_others_open(play, visit, server):
    play.drop(".cm-content", "readings.csv", f"{READINGS}B,5,\n")
    expect(play.labelled("Source of x")).to_have_value("column:Time (s)")
    play.start()
    expect(play["#job"]).to_contain_text("no value for level in 1 row")
    play["#job"].get_by_role("button", name="Leave out those rows").click()
    expect(play["#table"]).to_contain_text("Left out: 1 row")
    play.start()
    assert play.rows("Estimates") == {"a": ["1.10", "± 0.15"], "b": ["1.960", "± 0.061"]}
    assert play.rows("Correlations")["a"] == ["1.000", "-0.816"]
    play.button("Publish").click()
    play.button("Use the estimates").click()
    play.labelled("Name").press("Enter")
    link = play.labelled("Model's link").input_value()

    reply = server.client.post("/v1/pipelines/readings@1/forward", json={"inputs": {"x": [10], "y": [0]}})
    assert reply.json()["outputs"]["model"]["data"] == pytest.approx([20.7])
    other = visit(link)
    assert float(other.value("b").input_value()) == pytest.approx(1.96)
    other.value("b").fill("0")
    other.button("Open").click()
    other["dialog li:has(select) .item"].filter(has_text="readings").click()
    expect(other.value("b")).not_to_have_value("0")


def test_an_onnx_file_opens_with_its_weights_and_is_published_with_them(play, server):
    model = dense()
    play.button("Open").click()
    play.pick("Open a file", upload("dense.onnx", model.SerializeToString()[:40]))
    expect(play.problem).to_contain_text("cut short")
    play.pick("Open a file", upload("dense.onnx", model.SerializeToString()))
    expect(play.labelled("Title")).to_have_value("dense")
    play.value("x").fill("[[1, 2, 3]]")
    play.run()
    expected = np.tanh([1, 2, 3] @ onnx.numpy_helper.to_array(model.graph.initializer[0]))
    np.testing.assert_allclose(np.array(play.numbers("y"), float), expected, rtol=1e-5)
    play.button("Publish").click()
    play.labelled("Name").press("Enter")
    expect(play["dialog"]).to_contain_text("Published dense@1")
    assert list(server.client.get("/v1/models/dense").json()["inputs"]) == ["w"]


def test_a_pipeline_opens_as_windows_saves_it(play):
    play.open(upload("squares.json", json.dumps(SQUARES, indent=1).replace("\n", "\r\n").encode("utf-16")))
    play.value("x").fill("[3]")
    play.run()
    assert play.numbers("∂x") == ["6"]


def test_every_example_opens_with_inputs_that_fit(play):
    play.button("Open").click()
    examples = play["dialog h3:text('Examples') + ul .item"]
    titles = examples.locator("strong").all_text_contents()
    assert len(titles) > 5
    for position, title in enumerate(titles):
        examples.nth(position).click()
        expect(play.labelled("Title")).to_have_value(title)
        expect(play["#status"]).to_contain_text("Ran in")
        expect(play["#results canvas"].first).to_be_visible()
        play.button("Open").click()
