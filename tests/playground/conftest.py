import hashlib
import shutil
from contextlib import ExitStack, closing

import pytest
from playground.driver import KEY, SQUARES, Playground, link_to
from playwright.sync_api import sync_playwright
from servers import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """`KEY` may do everything, and `guest` may only run."""
    folder = tmp_path_factory.mktemp("playground")
    guest = hashlib.sha256(b"guest").hexdigest()
    (folder / "keys.toml").write_text(f'[[keys]]\nsha256 = "{guest}"\nspace = "default"\nrole = "run"\n')
    with Server(
        folder, api_keys=KEY, keys_file=folder / "keys.toml", max_running_jobs=1, job_lease_seconds=2
    ) as server:
        yield server


# No wider: while Playwright is open its event loop counts as running, and other tests could not start theirs.
@pytest.fixture(scope="module")
def browser():
    """The headless shell opens a page for less than half the work, since it has no window to build."""
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert chromium, "run scripts/install-test-tools.sh"
    options = {"executable_path": chromium, "args": ["--disable-gpu", "--disable-software-rasterizer"]}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    """Tests share it, since a new one costs more than most of them."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        yield context.new_page()


@pytest.fixture
def visit(tab, server):
    """Opens the page as a new user, or in a second tab `beside` that. It must throw nothing, and ask no other host."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: "Content Security" in message.text and faults.append(message.text),
        "request": lambda sent: sent.url.startswith((server.url, "data:", "blob:")) or faults.append(sent.url),
    }
    with ExitStack() as stack:
        for event, watcher in watchers.items():
            tab.on(event, watcher)
            stack.callback(tab.remove_listener, event, watcher)

        def visit(address="", width=1280, scheme="light", key=KEY, beside=False):
            page = stack.enter_context(closing(tab.context.new_page())) if beside else tab
            page.goto(f"{server.url}/static/icon.svg")
            if beside:
                for event, watcher in watchers.items():
                    page.on(event, watcher)
            else:
                storage = {"origin": server.url, "storageTypes": "indexeddb,local_storage"}
                tab.context.new_cdp_session(page).send("Storage.clearDataForOrigin", storage)
            page.evaluate("key => (sessionStorage.clear(), sessionStorage.setItem('gradpipe.key', key))", key)
            page.set_default_timeout(25_000)
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            playground = stack.enter_context(closing(Playground(page)))
            page.goto(address if address.startswith("http") else f"{server.url}/{address}")
            return playground.ready()

        yield visit
        tab.goto(f"{server.url}/static/icon.svg")
    assert not faults


@pytest.fixture
def play(visit):
    """The page with a small pipeline, which has not been run."""
    return visit(link_to(SQUARES))


@pytest.fixture
def example(visit):
    """The page as a new user finds it."""
    playground = visit()
    playground.settle()
    return playground
