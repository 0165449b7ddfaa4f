import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import wait_until
from service.samples import change_a_byte

from gradpipe import Error
from gradpipe_service.settings import Settings
from gradpipe_service.store import Store, checksums, holds, listings
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.store.tensors import pack

ONES = np.ones(1000)


@pytest.fixture
def store(tmp_path):
    return Store(Settings(store=str(tmp_path), max_store_bytes=12_000)).space()


@pytest.fixture
def folder(tmp_path):
    return Store(Settings(store=str(tmp_path))).volume


def skip_ahead(monkeypatch, seconds):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds)


def test_a_ref_is_the_same_in_every_release():
    # printf 'uint8[1, 2]\x01\x02' | sha256sum
    assert pack(np.uint8([[1, 2]])).record.ref == "0ffcd5072a6baae7a50edef799ecf329e5f138d50b1d7899c74b7d5fbb9e1572"


def test_exactly_one_conditional_write_wins(folder):
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda n: folder.put_if_absent("a/b", bytes([n])), range(8)))
    assert won.count(True) == 1
    assert folder.get("a/b") == bytes([won.index(True)])


def test_listing_is_in_order_and_resumes(folder):
    for key in "a/2", "b/1", "a/1", "a/3/x":
        folder.put(key, b"12")
    assert [blob[:2] for blob in folder.list("a", after="a/1")] == [("a/2", 2), ("a/3/x", 2)]
    assert [blob.key for blob in folder.list("", after="a/3/w")] == ["a/3/x", "b/1", "format.json"]


def test_pages_of_a_large_folder_share_one_reading_and_miss_no_change(folder, tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    for number in range(300):
        (tmp_path / "a" / f"{number:03}").touch()
    next(folder.list("a"))
    time.sleep(2 * listings.FINE_GRAIN_SECONDS if (tmp_path / "a").stat().st_ctime_ns % 10**9 else 3)
    next(folder.list("a"))
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        assert next(folder.list("a", after="a/199")).key == "a/200"
    (tmp_path / "a/1999").touch()
    assert next(folder.list("a", after="a/199")).key == "a/1999"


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
    assert store.tensors.page(None, 10).items == [kept]
    counted = store.blobs.used
    store.blobs.measure()
    assert store.blobs.used == counted


def test_a_hold_lasts_as_long_as_its_block(store, monkeypatch):
    monkeypatch.setattr(holds, "RENEWALS_PER_LEASE", 100 * holds.LEASE_SECONDS)
    with store.holds.during(["0" * 64]):
        skip_ahead(monkeypatch, 3600)
        wait_until(lambda: store.holds.is_held("0" * 64))


def test_rows_are_never_read_with_a_changed_byte(tmp_path):
    space, rows = Store(Settings(store=str(tmp_path))).space(), np.arange(3 * checksums.BLOCK_BYTES // 8)
    stored = space.tensors.locate(space.tensors.save(pack(rows)).ref)
    change_a_byte(tmp_path / stored.key)
    np.testing.assert_array_equal(stored[10:20].load(space.blobs), rows[10:20])
    for part in stored, stored[len(rows) // 2 - 100 :]:
        with pytest.raises(Error, match="damaged"):
            part.load(space.blobs)


def test_a_tensor_outlives_its_time_for_as_long_as_a_model_uses_it(store, monkeypatch):
    store.pipelines.save(StoredPipeline("0" * 64, b'{"pipeline": {}}'))
    tensor = store.tensors.save(pack(ONES, ttl_seconds=100))
    store.models.publish("m", "0" * 64, {"w": tensor}, None)
    skip_ahead(monkeypatch, 3600)
    store.tensors.sweep()
    np.testing.assert_array_equal(store.tensors.load(tensor.ref), ONES)
    store.models.delete("m")
    assert store.tensors.page(None, 10).items == [] and store.blobs.used < 100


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
