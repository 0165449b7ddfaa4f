"""The playground as a user works it, and the pipelines that its tests share. They are few, since each is compiled."""

import base64
import json
import zlib
from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=25_000)

KEY = "sesame"
MARKUP = "<img src=x onerror=alert(1)>'$(echo é)"
SQUARES = {
    "description": MARKUP,
    "inputs": [{"name": "x", "dtype": "float64", "shape": ["N"]}],
    "stages": [{"name": "y", "expr": "x * x"}],
    "outputs": ["y"],
}
# The line through it is 1.1 + 1.96 x.
READINGS = "place,Time (s),level\nA,0,1.0\nB,1,3.2\nA,2,4.9\nB,3,7.2\nA,4,8.8\n"


def upload(name, content):
    buffer = content.encode() if isinstance(content, str) else content
    return {"name": name, "mimeType": "application/octet-stream", "buffer": buffer}


def work_file(pipeline, **fields):
    source = json.dumps(pipeline, indent=1)
    return upload(
        "work.json", json.dumps({"format": "gradpipe playground 1", "title": "Mine", "source": source} | fields)
    )


def link_to(pipeline):
    packed = zlib.compress(json.dumps({"title": "Theirs", "source": json.dumps(pipeline)}).encode())
    return f"#link={base64.urlsafe_b64encode(packed).decode()}"


class Playground:
    def __init__(self, page):
        self.page = page
        self.editor = page.get_by_role("textbox", name="Pipeline", exact=True)
        self.problem = page.locator(".problem:not(:empty):visible")
        self.posts = []
        self._note = lambda sent: sent.method == "POST" and self.posts.append(sent.url)
        page.on("request", self._note)

    def close(self):
        self.page.remove_listener("request", self._note)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def labelled(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def value(self, name):
        return self.labelled(f"Value of {name}")

    def card(self, name):
        """Its plot is drawn only once it is scrolled to."""
        card = self.page.get_by_role("figure", name=name, exact=True)
        card.scroll_into_view_if_needed()
        return card

    def ready(self):
        expect(self["body"]).not_to_have_attribute("inert", "")
        return self

    def reload(self):
        self.page.reload()
        self.ready()

    def show(self, tab):
        self.page.get_by_role("tab", name=tab).click()

    def write(self, pipeline, **inputs):
        self.editor.press("Control+a")
        self.page.keyboard.insert_text(pipeline if isinstance(pipeline, str) else json.dumps(pipeline, indent=1))
        for name, text in inputs.items():
            self.value(name).fill(text)

    def pick(self, button, file):
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(file)

    def drop(self, selector, name, text):
        carry = """([name, text]) => {
          const transfer = new DataTransfer();
          transfer.items.add(new File([text], name));
          return transfer;
        }"""
        self[selector].dispatch_event("drop", {"dataTransfer": self.page.evaluate_handle(carry, [name, text])})

    def open(self, file):
        self.button("Open").click()
        self.pick("Open a file", file)
        expect(self["dialog"]).to_have_count(0)

    def run(self):
        self.button("Run").click()
        self.settle()
        assert not self.problem.all_text_contents()

    def settle(self):
        expect(self["#results"]).to_have_attribute("aria-busy", "false")

    def numbers(self, name):
        cells = self.card(name).locator("tbody td, .scalar")
        cells.first.wait_for()
        return cells.all_text_contents()

    def start(self, button="Start the fit"):
        """The new job's id."""
        self.show("Fit")
        with self.page.expect_response(lambda reply: reply.url.endswith(("/minimize", "/sample"))) as reply:
            self.button(button).click()
        job = reply.value.json()["id"]
        expect(self[f'[data-key="{job}"]']).to_have_attribute("aria-current", "true")
        return job

    def rows(self, table):
        rows = self.page.get_by_role("table", name=table).locator("tbody tr")
        rows.first.wait_for()
        return {name: cells for name, *cells in (row.split("\t") for row in rows.all_inner_texts())}

    def download(self, button):
        with self.page.expect_download() as download:
            self.button(button).click()
        return Path(download.value.path())

    def link(self):
        self.button("Share").click()
        link = self.labelled("Link").input_value()
        self.page.keyboard.press("Escape")
        return link
