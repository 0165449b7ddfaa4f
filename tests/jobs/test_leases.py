"""The store's side of jobs, with each replica's part played in turn."""

import time

import numpy as np
import pytest

from gradpipe.errors import Error
from gradpipe_service.jobs.patrol import Patrol
from gradpipe_service.jobs.record import MOST_SETBACKS, JobRecord, Lease
from gradpipe_service.settings import Settings
from gradpipe_service.store import Store
from gradpipe_service.store.jobs import PackedJob
from gradpipe_service.store.tensors import pack

ID = "a" * 32


@pytest.fixture
def store(tmp_path):
    return Store(Settings(store=str(tmp_path))).space()


def create(store, refs=(), plan=b"{}"):
    record = JobRecord(id=ID, name=f"{ID}-1", request="", pipeline="", method="adam", created_at=0)
    return store.jobs.create(PackedJob(record, {"plan": plan}, list(refs)))


def claim(store, holder):
    return store.jobs.move(ID, lambda record: record.claimed(Lease(holder=holder, seconds=1e-9)))


def abandon(store, renewals=1):
    """The job once a patrol has seen its lease lapse."""
    claim(store, "dead")
    for _ in range(renewals):
        store.jobs.move(ID, lambda record: record.renewed(0))
    patrol = Patrol(store.jobs)
    patrol.round()
    patrol.round()
    return store.jobs.get(ID)


def keys(store):
    return [blob.key for blob in store.blobs.list("") if not blob.key.startswith(("format", "reviews"))]


def test_a_lease_that_is_renewed_stays(store):
    create(store)
    assert claim(store, "first").is_held_by("first") and claim(store, "second").is_held_by("first")
    patrol = Patrol(store.jobs)
    for _ in range(3):
        assert [record.status for record in patrol.round()] == ["running"]
        store.jobs.move(ID, lambda record: record.renewed(0))


def test_a_job_fails_when_it_is_lost_again_and_again_without_a_step(store):
    create(store)
    assert [abandon(store).status for _ in range(MOST_SETBACKS - 1)] == ["queued"] * (MOST_SETBACKS - 1)
    store.jobs.move(ID, lambda record: record.saved("point", 1, 0))
    assert [abandon(store).status for _ in range(MOST_SETBACKS)] == ["queued"] * (MOST_SETBACKS - 1) + ["failed"]
    assert store.jobs.get(ID).error.code == "worker_lost"


def test_claims_that_a_slow_store_never_confirmed_do_not_count_against_a_job(store):
    create(store)
    assert {abandon(store, renewals=0).status for _ in range(MOST_SETBACKS)} == {"queued"}


def test_a_cancel_that_the_holder_never_saw_still_ends_the_job(store):
    create(store)
    claim(store, "dead")
    assert store.jobs.move(ID, JobRecord.asked_to_cancel).status == "running"
    assert abandon(store).status == "cancelled"


def test_a_deleted_tensor_goes_once_the_job_that_holds_it_has_ended(store):
    ref = store.tensors.save(pack(np.arange(6).reshape(3, 2))).ref
    rows = store.tensors.locate(ref)
    create(store, [ref])
    store.tensors.delete(ref)
    store.tensors.sweep()
    assert rows[1:].load(store.blobs).tolist() == [[2, 3], [4, 5]]

    store.jobs.move(ID, JobRecord.asked_to_cancel)
    patrol = Patrol(store.jobs)
    assert patrol.round() == patrol.round() == []
    time.sleep(1.01)
    store.tensors.sweep()
    assert keys(store) == [f"jobs/{ID}"]


def test_a_job_that_does_not_fit_in_the_store_leaves_nothing(tmp_path):
    store = Store(Settings(store=str(tmp_path), max_store_bytes=1000)).space()
    with pytest.raises(Error) as refusal:
        create(store, plan=bytes(1000))
    assert refusal.value.code == "storage_full" and not keys(store)
