import hashlib
import shutil
from contextlib import ExitStack

import pytest
from playground.driver import Playground
from playwright.sync_api import sync_playwright
from servers import Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("playground"), max_running_jobs=1, job_lease_seconds=2) as server:
        yield server


@pytest.fixture(scope="package")
def keyed_server(tmp_path_factory, server):
    """`sesame` may do everything, and `guest` may only run."""
    folder = tmp_path_factory.mktemp("keyed")
    guest = hashlib.sha256(b"guest").hexdigest()
    (folder / "keys.toml").write_text(f'[[keys]]\nsha256 = "{guest}"\nspace = "default"\nrole = "run"\n')
    keys = {"api_keys": "sesame", "keys_file": folder / "keys.toml"}
    with Server(folder, cache_dir=server.settings["cache_dir"], **keys) as keyed:
        yield keyed


@pytest.fixture(scope="package")
def browser():
    """The headless shell opens a page for less than half the work, since it has no window to build."""
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert chromium, "run scripts/install-test-tools.sh"
    options = {"executable_path": chromium, "args": ["--disable-gpu", "--disable-software-rasterizer"]}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


@pytest.fixture
def visit(browser, server):
    """Opens a page as a new user, or in a second tab `beside` one. It must throw nothing, and ask no other host."""
    faults = []
    with ExitStack() as contexts:

        def visit(address="", at=server, width=1280, beside=None):
            options = {
                "viewport": {"width": width, "height": 800},
                "permissions": ["clipboard-read", "clipboard-write"],
            }
            context = beside.page.context if beside else contexts.enter_context(browser.new_context(**options))
            page = context.new_page()
            page.set_default_timeout(25_000)
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            page.on("request", lambda sent: sent.url.startswith((at.url, "data:", "blob:")) or faults.append(sent.url))
            playground = Playground(page)
            page.goto(address if address.startswith("http") else f"{at.url}/{address}")
            return playground.ready()

        yield visit
    assert not faults


@pytest.fixture
def play(visit):
    playground = visit()
    playground.settle()
    return playground
