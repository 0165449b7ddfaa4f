"""Runs every `python` and `sh` block of the manual, page by page, in a scratch folder that holds `examples/`.

A page's Python blocks share a namespace, and its shell blocks their variables. A comment above a block changes its use:

    <!-- not run -->      it is skipped
    <!-- file: NAME -->   it is saved under that name
    <!-- output -->       the block before must have printed it; `...` stands for anything
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from servers import Server

ROOT = Path(__file__).parents[2]
DOCUMENTED_URL = "http://127.0.0.1:8000"
KEEP_VARIABLES = "source .variables; set -aeo pipefail\n{}\nexport -p > .variables"


def blocks(page):
    """Each fenced block's line, use and text."""
    tokens = MarkdownIt().parse(page.read_text())
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "fence":
            comment = before and re.fullmatch(r"<!-- (not run|output|file: \S+) -->\n", before.content)
            yield token.map[0] + 1, comment[1] if comment else token.info, token.content


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if any(use in ("python", "sh") for _, use, _ in blocks(page))
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("manual"), cache_dir=os.environ["GRADPIPE_CACHE_DIR"]) as server:
        yield server.url


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_work(page, url, tmp_path, monkeypatch, capfd):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / ".variables").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {"__name__": "__main__"}
    for line, use, text in blocks(page):
        text = text.replace(DOCUMENTED_URL, url)
        if use in ("python", "sh"):
            capfd.readouterr()
        if use == "python":
            exec(compile("\n" * line + text, page, "exec"), namespace)
        elif use == "sh":
            status = subprocess.run(["bash", "-c", KEEP_VARIABLES.format(text)]).returncode
            assert status == 0, f"{page.name}:{line}"
        elif use == "output":
            printed, flags = capfd.readouterr().out, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(text, printed, flags), f"{page.name}:{line} printed {printed}"
        elif use.startswith("file: "):
            Path(use.removeprefix("file: ")).write_text(text)
