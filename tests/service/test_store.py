import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradpipe import Error
from gradpipe_service.settings import Settings
from gradpipe_service.store import Store
from gradpipe_service.store.folder import Folder
from gradpipe_service.store.tensors import pack

ONES = np.ones(1000)


@pytest.fixture
def store(tmp_path):
    return Store(Settings(store=str(tmp_path), max_store_bytes=12_000))


def skip_ahead(monkeypatch, seconds):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds)


def test_a_ref_is_the_same_in_every_release():
    # printf 'uint8[1, 2]\x01\x02' | sha256sum
    assert pack(np.uint8([[1, 2]])).record.ref == "0ffcd5072a6baae7a50edef799ecf329e5f138d50b1d7899c74b7d5fbb9e1572"


def test_exactly_one_conditional_write_wins(tmp_path):
    folder = Folder(tmp_path)
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda n: folder.put_if_absent("a/b", bytes([n])), range(8)))
    assert won.count(True) == 1
    assert folder.get("a/b") == bytes([won.index(True)])


def test_listing_is_in_order_and_resumes(tmp_path):
    folder = Folder(tmp_path)
    for key in "a/2", "b/1", "a/1", "a/3/x":
        folder.put(key, b"12")
    assert list(folder.list("a", after="a/1")) == [("a/2", 2), ("a/3/x", 2)]
    assert [blob.key for blob in folder.list("")] == ["a/1", "a/2", "a/3/x", "b/1"]


def test_saving_again_only_lengthens_a_life(store, monkeypatch):
    ref = store.tensors.save(pack(ONES, ttl_seconds=100)).ref
    store.tensors.save(pack(ONES, ttl_seconds=10))
    skip_ahead(monkeypatch, 50)
    assert store.tensors.describe(ref).expires_at is not None
    store.tensors.save(pack(ONES))
    store.tensors.save(pack(ONES, ttl_seconds=10))
    skip_ahead(monkeypatch, 10**6)
    store.tensors.sweep()
    np.testing.assert_array_equal(store.tensors.load(ref), ONES)


def test_expired_results_make_room(store, monkeypatch):
    store.tensors.save(pack(ONES, ttl_seconds=10))
    with pytest.raises(Error, match="GRADPIPE_MAX_STORE_BYTES is 12000"):
        store.tensors.save(pack(2 * ONES))
    skip_ahead(monkeypatch, 11)
    kept = store.tensors.save(pack(2 * ONES))
    assert store.tensors.page(None, 10) == ([kept], None)
    counted = store.blobs.used
    store.blobs.measure()
    assert store.blobs.used == counted


def test_what_a_crash_leaves_is_swept(store, tmp_path, monkeypatch):
    ref = store.tensors.save(pack(ONES)).ref
    (tmp_path / "tensors" / ref).unlink()
    (draft := tmp_path / ".drafts" / "half").write_bytes(b"...")
    os.utime(draft, (0, 0))
    skip_ahead(monkeypatch, 2 * 3600)
    Store(Settings(store=str(tmp_path))).tensors.sweep()
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["format.json"]


def test_a_truncated_tensor_is_never_used_and_an_upload_mends_it(store, tmp_path):
    ref = store.tensors.save(pack(ONES)).ref
    os.truncate(tmp_path / "tensor-data" / ref, 4000)
    with pytest.raises(Error, match="damaged"):
        store.tensors.load(ref)
    store.blobs.measure()
    store.tensors.save(pack(ONES))
    np.testing.assert_array_equal(store.tensors.load(ref), ONES)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text('{"format": 2}')
    with pytest.raises(Error, match="format 2"):
        Store(Settings(store=str(tmp_path)))
