"""What replicas rely on, of a bucket and of a folder alike."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydantic import SecretStr

from gradpipe.errors import Error
from gradpipe_service.settings import Settings
from gradpipe_service.store import Store
from gradpipe_service.store import s3 as s3_module
from gradpipe_service.store.code import SharedCode
from gradpipe_service.store.pipelines import StoredPipeline
from gradpipe_service.store.records import read_page
from gradpipe_service.store.space import Space
from gradpipe_service.store.tensors import pack


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return Store(Settings(store=s3.store(tmp_path.name), max_store_seconds=60)).volume


@pytest.fixture(params=["bucket", "folder"])
def blobs(request, tmp_path):
    return (
        request.getfixturevalue("bucket") if request.param == "bucket" else Store(Settings(store=str(tmp_path))).volume
    )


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
    first = read_page(bucket, "many", lambda name, _: name, None, 1000)
    rest = read_page(bucket, "many", lambda name, _: name, first.next_cursor, 1000)
    assert (first.items + rest.items, rest.next_cursor) == (names, None)


def test_folders_are_listed_and_a_read_may_pass_the_end(blobs):
    for key in "spaces/a/x/1", "spaces/a/2", "spaces/b/1", "spaces/stray":
        blobs.put(key, b"12")
    assert list(blobs.folders("spaces")) == ["a", "b"]
    assert [bytes(blobs.read("spaces/stray", offset, 8)) for offset in (1, 4)] == [b"2", b""]


def test_a_conditional_write_whose_reply_was_lost_still_counts_as_won(bucket):
    def lose_the_first_reply(attempts, **_):
        return 0 if attempts == 1 else None

    bucket._s3.meta.events.register_first("needs-retry.s3.PutObject", lose_the_first_reply)
    assert [bucket.put_if_absent("count", b"0") for _ in range(2)] == [True, False]
    assert bucket.update("count", lambda old: b"%d" % (int(old) + 1)) == bucket.get("count") == b"1"


def test_an_upload_in_parts_whose_process_was_killed_is_removed(bucket, s3, tmp_path, monkeypatch):
    place = {"Bucket": s3.bucket, "Key": f"{tmp_path.name}/tensor-data/half"}
    s3.client.upload_part(
        **place, UploadId=s3.client.create_multipart_upload(**place)["UploadId"], PartNumber=1, Body=b"1"
    )
    for seconds, left in (3600, 1), (-3600, 0):
        monkeypatch.setattr(s3_module, "ABANDONED_UPLOAD_SECONDS", seconds)
        bucket.remove_abandoned_writes()
        assert len(s3.client.list_multipart_uploads(Bucket=s3.bucket, Prefix=tmp_path.name).get("Uploads", ())) == left


def test_keys_that_the_server_refuses_stop_the_start(s3, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(Error, match="SignatureDoesNotMatch"):
        Store(Settings(store=s3.store("refused")))


def test_a_bucket_that_may_only_be_read_fails_the_probe(s3, bucket, tmp_path, monkeypatch):
    settings = Settings(store=s3.store(tmp_path.name), max_store_seconds=60)
    Store(settings).probe()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    store = Store(settings, create=False)
    with pytest.raises(Error, match="AccessDenied"):
        store.probe()


def test_a_tensor_saved_while_another_replica_removes_it_is_whole(blobs):
    ours, theirs, tensor = Space("default", blobs), Space("default", blobs), pack(np.arange(5))
    ref = ours.tensors.save(tensor).ref
    with theirs.holds.removal(ref):
        assert not theirs.holds.is_held(ref)
        with pytest.raises(Error, match="Another replica is removing"):
            ours.tensors.save(tensor)

    with ours.holds.during([ref]):  # As in a save that has found the data there, and so won't write it.
        theirs.tensors.delete(ref)
        assert blobs.size(f"tensor-data/{ref}") == len(tensor.file)


def test_replicas_that_publish_at_once_each_get_a_version(blobs):
    space = Space("default", blobs)
    space.pipelines.save(StoredPipeline("0" * 64, b'{"pipeline": {}}'))
    published = at_once(lambda _: Space("default", blobs).models.publish("Net.v1", "0" * 64, {}, None), 6)
    assert sorted(each.version for each in published) == [1, 2, 3, 4, 5, 6]
    assert space.models.names() == ["Net.v1"]
    with pytest.raises(Error, match=r"Net\.v1@1 uses"):
        space.pipelines.delete("0" * 64)


def test_shared_code_needs_the_secret(blobs):
    ours, theirs = (SharedCode(blobs, SecretStr(secret)) for secret in ("ours", "theirs"))
    ours.put("key", b"code")
    blobs.put("code/copy", blobs.get("code/key"))
    assert [ours.get("key"), theirs.get("key"), ours.get("copy"), ours.get("none")] == [b"code", None, None, None]
