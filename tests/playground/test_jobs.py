"""Fits and samples."""

import json

import numpy as np
import pytest
from playground.driver import READINGS, upload
from playwright.sync_api import expect


def read_csv(path):
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8", deletechars="")


def test_a_fit_takes_its_settings_and_is_drawn_over_the_data(play, server):
    play.open(upload("readings.csv", READINGS))
    play.show("Fit")
    play.labelled("Vary a").uncheck()
    play.labelled("Upper bound of b").fill("1.5.")
    play.button("Start the fit").click()
    expect(play.labelled("Upper bound of b")).to_have_attribute("aria-invalid", "true")
    play.labelled("Upper bound of b").fill("1.5")
    job = play.start()
    assert list(play.rows("Estimates")) == ["b"]
    expect(play.card("Fit").locator(".u-legend")).to_contain_text("level")
    fit = read_csv(play.download("Download fit.csv"))
    assert fit["y"].tolist() == [1.0, 3.2, 4.9, 7.2, 8.8]
    np.testing.assert_allclose(fit["model"], 1 + 1.5 * fit["x"], rtol=1e-6)
    assert read_csv(play.download("Download estimates.csv"))["estimate"] == pytest.approx(1.5)
    history = server.client.get(f"/v1/jobs/{job}").json()["history"]
    assert read_csv(play.download("Download loss.csv"))["loss"].tolist() == history
    assert json.loads(play.download("Download job.json").read_text())["id"] == job

    play.button("Use as inputs").click()
    assert float(play.value("b").input_value()) == pytest.approx(1.5)
    play.button("Undo").click()
    expect(play.value("b")).to_have_value("1")
    assert play["#job .stale"].count() == 0
    play.labelled("Source of y").select_option("column:place")
    expect(play["#job .stale"]).to_contain_text("earlier data")


def test_a_curve_that_is_no_output_is_found_from_the_residuals(play):
    inputs = [{"name": "b", "dtype": "float64"}] + [{"name": name, "dtype": "float64", "shape": ["N"]} for name in "xy"]
    play.write({"inputs": inputs, "stages": [{"name": "r", "expr": "(y - b * x) / 3"}], "outputs": ["r"]}, b="1")
    play.pick("Load a table", upload("line.csv", "y,x\n2,1\n4.5,2\n5.5,3\n"))
    play.start()
    play.card("Fit")
    fit = read_csv(play.download("Download fit.csv"))
    np.testing.assert_allclose(fit["fit"], 27.5 / 14 * np.array([1, 2, 3]))


def test_a_sample_shows_its_summary_histograms_and_traces(visit):
    play = visit("#example=eight_schools")
    play.show("Fit")
    for option, text in {"chains": "2", "warmup": "200", "draws": "300"}.items():
        play.labelled(option).fill(text)
    play.start("Start sampling")
    summary = play.rows("Summary")
    play.card("tau")
    for plot in "Histogram", "Traces":
        expect(play.labelled(f"{plot} of tau").locator("canvas")).to_be_visible()
    tau = np.load(play.download("Download tau.npy"))
    assert tau.shape == (2, 300)
    assert tau.min() > 0
    assert float(summary["tau"][0]) == pytest.approx(tau.mean(), abs=0.051)
    assert read_csv(play.download("Download draws.csv"))["tau"].tolist() == tau.ravel().tolist()
    assert play.download("Download tau traces.png").read_bytes().startswith(b"\x89PNG")
