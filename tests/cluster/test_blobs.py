"""What replicas rely on, of a bucket and of a folder alike."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydantic import SecretStr

from gradpipe.errors import Error
from gradpipe_service.settings import Settings
from gradpipe_service.store import Store, open_blobs
from gradpipe_service.store import s3 as s3_module
from gradpipe_service.store.blobs import read_page
from gradpipe_service.store.code import SharedCode
from gradpipe_service.store.tensors import TensorStore, pack


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return open_blobs(Settings(store=s3.store(tmp_path.name), max_store_seconds=30))


@pytest.fixture(params=["bucket", "folder"])
def blobs(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "bucket" else open_blobs(Settings(store=str(tmp_path)))


def at_once(work, count):
    with ThreadPoolExecutor(min(count, 8)) as threads:
        return list(threads.map(work, range(count)))


def test_of_rivals_exactly_one_creates(blobs):
    made = at_once(lambda number: blobs.put_if_absent("key", b"%d" % number), 4)
    assert sum(made) == 1 and blobs.get("key") == b"%d" % made.index(True)


def test_no_update_is_lost_and_none_undoes_a_deletion(blobs):
    blobs.put("jobs/count", b"0")
    counts = at_once(lambda _: int(blobs.update("jobs/count", lambda old: b"%d" % (int(old) + 1))), 24)
    assert sorted(counts) == list(range(1, 25))
    at_once(
        lambda number: blobs.update("jobs/count", lambda old: old + b"0") if number else blobs.delete("jobs/count"), 8
    )
    assert blobs.get("jobs/count") is blobs.size("jobs/count") is blobs.read("jobs/count", 0, 1) is None


def test_a_blob_in_parts_reads_back_whole_and_by_range(bucket, monkeypatch):
    monkeypatch.setattr(s3_module, "PART_BYTES", 5 * 2**20)
    data = np.random.default_rng(0).bytes(11 * 2**20)
    assert bucket.put_if_absent("large", data) and not bucket.put_if_absent("large", data[::-1])
    assert bytes(bucket.get("large")) == data
    assert bucket.read("large", 5 * 2**20 - 3, 7) == data[5 * 2**20 - 3 :][:7]


def test_listings_go_past_a_thousand_objects(bucket):
    names = [f"{number:04}" for number in range(1050)]
    at_once(lambda number: bucket.put(f"many/{names[number]}", b""), len(names))
    bucket.put("many-more/0", b"")
    first, cursor = read_page(bucket, "many", str, None, 1000)
    rest, end = read_page(bucket, "many", str, cursor, 1000)
    assert (first + rest, end) == (names, None)


def test_keys_that_the_server_refuses_stop_the_start(s3, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(Error, match="SignatureDoesNotMatch"):
        Store(Settings(store=s3.store("refused")))


def test_a_tensor_saved_while_another_replica_removes_it_is_whole(blobs):
    ours, theirs, tensor = TensorStore(blobs), TensorStore(blobs), pack(np.arange(5))
    ref = ours.save(tensor).ref
    with theirs.holds.removal(ref) as is_free:
        assert is_free
        with pytest.raises(Error, match="Another replica is removing"):
            ours.save(tensor)

    with ours.holds.during(ref, seconds=60):  # As in a save that has found the data there, and so won't write it.
        theirs.delete(ref)
        assert blobs.size(f"tensor-data/{ref}") == len(tensor.file)


def test_shared_code_needs_the_secret(blobs):
    ours, theirs = (SharedCode(blobs, SecretStr(secret)) for secret in ("ours", "theirs"))
    ours.put("key", b"code")
    blobs.put("code/copy", blobs.get("code/key"))
    assert [ours.get("key"), theirs.get("key"), ours.get("copy"), ours.get("none")] == [b"code", None, None, None]
