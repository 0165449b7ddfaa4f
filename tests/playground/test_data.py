"""Files on their way in, and numbers and plots on their way out."""

import io

import numpy as np
import pytest
from PIL import Image
from playground.driver import READINGS, SQUARES, upload
from playwright.sync_api import expect

# Notes each label that is drawn on a canvas, and whether all of it lies inside.
WATCH_LABELS = """() => {
  const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.clearRect = function (...area) {
    this.canvas.labels = [];
    clearRect.apply(this, area);
  };
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    const { actualBoundingBoxLeft: left, actualBoundingBoxRight: right } = this.measureText(text);
    const isWhole = x - left >= 0 && x + right <= this.canvas.width;
    this.canvas.labels.push({ text, isWhole, isVertical: this.textAlign === "right" });
    fillText.call(this, text, x, y);
  };
}"""


def passing_on(**inputs):
    """A pipeline whose outputs are its inputs."""
    return {
        "inputs": [{"name": name, "differentiable": False} | fields for name, fields in inputs.items()],
        "stages": [{"name": f"{name}_out", "expr": name} for name in inputs],
        "outputs": [f"{name}_out" for name in inputs],
    }


def test_a_table_binds_by_name_or_by_choice(example):
    play = example
    play.pick("Load a table", upload("mine.csv", "SEEN;other;t [s]\n1,5;7;0\n2,5;8;0\n"))
    expect(play["#table .about"]).to_contain_text("mine.csv2 rows \N{MULTIPLICATION SIGN} 3 columns")
    expect(play.labelled("Input seen")).to_contain_text("float64 [2]")
    play.labelled("Input seen").scroll_into_view_if_needed()
    expect(play.labelled("Picture of seen")).to_be_visible()
    play.run()
    assert play.numbers("residuals") == ["-0.5", "-1.5"]
    play.labelled("Source of seen").select_option("typed")
    play.value("seen").fill(".25")
    play.run()
    assert play.numbers("residuals") == ["0.75", "0.75"]

    play.write(SQUARES)
    play.pick("File for x", upload("readings.csv", READINGS))
    expect(play.labelled("Input x")).to_contain_text("Choose one for x")
    play.labelled("Source of x").select_option("column:Time (s)")
    play.run()
    assert play.numbers("y") == ["0", "1", "4", "9", "16"]


def test_a_corrected_file_replaces_its_error_and_run_waits_for_it(play, tmp_path):
    play.write(SQUARES, x="[1, 1]")
    path = tmp_path / "x.npy"
    path.write_bytes(b"\x93NUMPY, cut short")
    play.pick("File for x", path)
    expect(play.labelled("Input x").get_by_role("alert")).not_to_be_empty()

    network = play.page.context.new_cdp_session(play.page)
    network.send("Network.enable")
    np.save(path, np.full(20_000, 5.0))
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 80_000}
    network.send("Network.emulateNetworkConditions", slow)
    play.pick("File for x", path)
    play.button("Run").click()
    expect(play.labelled("Input x")).to_contain_text("Loading x.npy")
    network.send("Network.emulateNetworkConditions", slow | {"uploadThroughput": -1})
    play.settle()
    assert play.problem.count() == 0
    expect(play.labelled("Input x")).to_contain_text("x.npyfloat64 [20000]")
    assert np.load(play.download("Download y.npy")).tolist() == [25] * 20_000


def test_a_colour_picture_stays_in_colour_and_in_proportion(play):
    pixels = np.zeros((10, 40, 3), np.uint8)
    pixels[:, :20, 0], pixels[:, 20:, 2] = 255, 200
    Image.fromarray(pixels).save(png := io.BytesIO(), "png")
    shapes = {"colour": ["H", "W", 3], "grey": ["H", "W"], "planes": [1, 3, "H", "W"]}
    play.write(passing_on(**{name: {"shape": shape} for name, shape in shapes.items()}))
    for name in shapes:
        play.pick(f"File for {name}", upload("flag.png", png.getvalue()))
    play.run()
    play.card("colour_out")
    for picture in "Picture of colour", "Picture of colour_out", "Picture of grey":
        box = play.labelled(picture).bounding_box()
        assert box["width"] / box["height"] == pytest.approx(4, rel=0.02)
    for name in "colour_out", "planes_out":
        play.card(name).get_by_role("combobox").select_option(label="Colour")
        np.testing.assert_array_equal(Image.open(play.download(f"Download {name}.png")).convert("RGB"), pixels)
    np.testing.assert_array_equal(np.load(play.download("Download planes_out.npy")), [pixels.transpose(2, 0, 1)])
    grey = np.loadtxt(play.download("Download grey_out.csv"), delimiter=",")
    np.testing.assert_allclose(grey, pixels @ [0.299, 0.587, 0.114], rtol=1e-6)


def test_numbers_keep_every_digit(play):
    pipeline = passing_on(big={"dtype": "int64"}, whole={"dtype": "float64"}, odd={"shape": [3]})
    play.write(pipeline, big="9007199254740993", whole="123456790", odd='[0.1, "NaN", "-Infinity"]')
    play.run()
    assert play.numbers("big_out") == ["9007199254740993"]
    assert play.numbers("whole_out") == ["123456790"]
    assert play.numbers("odd_out") == ["0.1", "NaN", "-Infinity"]
    assert np.load(play.download("Download big_out.npy")) == 9007199254740993
    play.show("Call")
    assert all("9007199254740993" in code for code in play["#call pre"].all_text_contents())


def test_ticks_are_whole_distinct_and_true(play):
    play.page.evaluate(WATCH_LABELS)
    play.write(SQUARES)
    for low, high in (-1_500_000, 20), (1000.0001, 1000.0009), (1e-30, 3e-30), (-1e150, 1e150):
        play.value("x").fill(str((np.linspace(low, high, 9) / 2).tolist()))
        play.run()
        canvas = play.card("∂x").locator("canvas")
        play.page.wait_for_function("canvas => canvas.labels?.length", arg=canvas.element_handle())
        labels = canvas.evaluate("canvas => canvas.labels")
        assert all(label["isWhole"] for label in labels), labels
        ticks = np.array([float(label["text"]) for label in labels if label["isVertical"]])
        shares = (ticks - low) / (high - low)
        assert len(ticks) >= 3
        assert -0.1 < shares[0] < 0.5 < shares[-1] < 1.1, ticks
        np.testing.assert_allclose(np.diff(shares), shares[1] - shares[0], rtol=1e-6)
