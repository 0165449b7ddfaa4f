import os

import pytest
from programs import compiled, pipeline

import gradpipe
from gradpipe.runtime.cache import ArtifactCache
from gradpipe.settings import EngineSettings

CUBE = {"x": []}, {"y": "x ** 3"}


def test_a_second_compile_loads_what_the_first_built(tmp_path):
    first, second = (compiled(*CUBE, settings={"cache_dir": tmp_path}) for _ in range(2))
    assert (first.cached, second.cached) == (False, True)
    assert second.gradient({"x": 2}).gradients == {"x": 12}


@pytest.mark.parametrize(
    "damage",
    [lambda mine, _: mine[:-9], lambda mine, _: mine[:-1] + b"\xff", lambda *_: b"", lambda _, other: other],
    ids=["cut short", "a byte changed", "empty", "under another's name"],
)
def test_a_damaged_entry_is_built_again(tmp_path, damage):
    def built():
        settings = EngineSettings(cache_dir=tmp_path)
        return gradpipe.compile(pipeline(*CUBE), "cpu", routes=["forward", "gradient"], settings=settings)

    built()
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path, other in zip(entries, reversed(entries), strict=True):
        path.write_bytes(damage(entries[path], entries[other]))

    again = built()

    assert not again.cached
    assert again.gradient({"x": 2}).gradients == {"x": 12}
    assert built().cached


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert compiled(*CUBE, settings={"cache_dir": tmp_path / "file" / "cache"}).forward({"x": 2}).outputs == {"y": 8}


def test_the_least_recently_used_entry_goes_first(tmp_path):
    cache = ArtifactCache(tmp_path, 2500)
    for age, key in enumerate(["used", "unused"]):
        cache.put(key, bytes(1000))
        os.utime(tmp_path / f"{key}.artifact", (age, age))
    cache.get("used")

    cache.put("new", bytes(1000))

    assert [cache.get(key) is not None for key in ("used", "unused", "new")] == [True, False, True]
