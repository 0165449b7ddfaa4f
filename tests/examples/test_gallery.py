import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
IN_OTHER_TESTS = "curve_fit", "option_price"


def figures(pattern, printed):
    found = [float(figure) for figure in re.findall(pattern.replace("#", r"(\d[-+.\de]*)"), printed)]
    assert found, printed
    return found


CLAIMS = {
    "deblur": lambda out: figures("recovered: PSNR # dB", out)[0] > figures("blurred: PSNR # dB", out)[0] + 2,
    "digits": lambda out: figures("digits: #%", out)[0] > 97,
    "gaussian_process": lambda out: 0.15 < figures("noise #", out)[0] < 0.25 and figures("holds #%", out)[0] > 90,
    "phase_retrieval": lambda out: figures("error #", out)[0] < 1e-3,
    "polynomial_table": lambda out: re.search(r"_grad_loss_cubic_wrt_a +float32 +\[ +0\. +99\. +396\. +891\.\]", out),
    "population": lambda out: abs(figures("uptake #,", out)[0] - 1.2) < 0.1 and figures("off by #%", out)[0] < 5,
    "potential": lambda out: figures("off by #%", out)[0] < 1,
    "topology": lambda out: figures("fell to #%", out)[0] < 30,
    "sparse_triple": lambda out: max(figures("by #", out)) < 1e-12,
    "taylor_series": lambda out: max(figures("error #", out)) < 1e-11 and len(set(figures("# terms", out))) == 3,
    "wave_inversion": lambda out: figures("fell to #%", out)[0] < 50,
}


def test_every_example_is_tested_and_in_the_gallery():
    scripts = {path.stem for path in EXAMPLES.glob("*.py")} - {"support"}
    assert scripts == {*CLAIMS, *IN_OTHER_TESTS}
    assert scripts == set(re.findall(r"examples/(\w+)\.py", (ROOT / "docs" / "gallery.md").read_text()))


@pytest.mark.parametrize("name", CLAIMS)
def test_an_example_does_what_the_gallery_says(name, tmp_path):
    example = EXAMPLES / f"{name}.py"
    printed = subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True)
    assert CLAIMS[name](printed), printed
    if "matplotlib" in example.read_text():
        assert min(Image.open(tmp_path / "out" / f"{name}.png").size) > 100
