"""Files that change behind the service's back, in a store that release 0.1 began."""

import os
import shutil
from pathlib import Path

import pytest
from jobs.fits import BOWL, QUICK, cancelled, finished, submit, under_way
from servers import Server, wait_until
from service.samples import SQUARES, change_a_byte, data, problem

from gradpipe_service.settings import Settings
from gradpipe_service.store import Store
from gradpipe_service.store.audit import audit

RELEASED = Path(__file__).with_name("release_0_1") / "store"


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


HARMS = pytest.mark.parametrize("harm", [cut_short, change_a_byte])


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache_dir):
    folder = tmp_path_factory.mktemp("damage")
    shutil.copytree(RELEASED, folder / "store")
    (folder / "keys.toml").touch()
    with Server(folder, cache_dir=cache_dir, api_keys="old", keys_file=folder / "keys.toml") as running:
        yield running


@pytest.fixture
def store(server):
    return server.settings["store"]


def audited(store):
    return " ".join(audit(Store(Settings(store=str(store))).space()))


def assert_named_as_damaged(client, store, kind, name):
    reply = wait_until(lambda: (reply := client.get(f"/v1/{kind}/{name}")).is_error and reply)
    assert problem(reply) == (404, "not_found") and f"{name} is damaged" in reply.json()["detail"]
    assert client.get(f"/v1/{kind}").status_code == 200
    assert f"{name} is damaged" in audited(store)


def test_a_store_that_the_release_wrote_opens_whole(server, client):
    lists = {kind: client.get(f"/v1/{kind}").json() for kind in ("pipelines", "tensors", "jobs")}
    assert [len(page["items"]) for page in lists.values()] == [2, 3, 2]
    assert all(item["created_at"] for page in lists.values() for item in page["items"])
    values = sorted(client.get(f"/v1/tensors/{each['ref']}").json()["data"] for each in lists["tensors"]["items"])
    assert values == [[1, 2], [2, 4], [3, -1]]

    (squares,) = client.get("/v1/pipelines?name=squares").json()["items"]
    assert squares["id"] == server.compile(SQUARES)
    ref = client.post("/v1/tensors", json=[1, 2]).json()["ref"]
    client.post("/v1/models/old", json={"pipeline": squares["id"], "inputs": {"x": {"ref": ref}}})
    assert data(client.post("/v1/pipelines/old/gradient", json={}), "gradients", "x") == [2, 4]
    client.delete("/v1/models/old")

    unfinished, solved = sorted(lists["jobs"]["items"], key=lambda job: job["method"])
    assert client.get(f"/v1/jobs/{solved['id']}").json()["solution"]["x"]["data"] == pytest.approx([3, -1])
    under_way(server, f"/v1/jobs/{unfinished['id']}", beyond=unfinished["step"])
    cancelled(server, f"/v1/jobs/{unfinished['id']}")
    checked = server.command("store", "check")
    assert (checked.returncode, checked.stdout) == (0, "The store is whole.\n")
    assert "no space mistyped" in server.command("store", "check", "--space", "mistyped").stderr


def test_a_changed_pipeline_of_the_release_is_known_by_its_id(server, client, store):
    id = server.compile(SQUARES)
    (path := store / "pipelines" / id).write_text(path.read_text().replace("w * x * x", "w * x + x"))
    assert_named_as_damaged(client, store, "pipelines", id)
    assert client.get(f"/v1/pipelines/{server.compile(SQUARES)}").status_code == 200


@HARMS
@pytest.mark.parametrize("folder", ["tensors", "tensor-data"])
def test_a_damaged_tensor_is_named_and_an_upload_or_a_delete_mends_it(client, store, squares, harm, folder):
    ones = [1.0] * 100
    ref = client.post("/v1/tensors", json=ones).json()["ref"]
    harm(store / folder / ref)
    assert_named_as_damaged(client, store, "tensors", ref)
    assert (ref in client.get("/v1/tensors").json().get("damaged", ())) == (folder == "tensors")
    run = {"inputs": {"x": {"ref": ref}}}
    assert "damaged" in client.post(f"{squares}/forward", json=run).json()["detail"]
    client.post("/v1/tensors", json=ones)
    assert data(client.post(f"{squares}/forward", json=run), "outputs", "y") == [100]
    harm(store / folder / ref)
    assert client.delete(f"/v1/tensors/{ref}").status_code == 204
    assert not audited(store)


@HARMS
@pytest.mark.parametrize("kind", ["pipelines", "models", "jobs"])
def test_a_damaged_record_is_named_and_a_delete_mends_it(server, client, store, harm, kind):
    name = server.compile(BOWL)
    if kind == "models":
        name = client.post("/v1/models/m", json={"pipeline": name}).json()["name"]
    if kind == "jobs":
        name = finished(server, submit(server, QUICK))["id"]
    harm(store / kind / name)
    assert_named_as_damaged(client, store, kind, name)
    assert client.get(f"/v1/{kind}").json()["damaged"] == [name]
    assert client.delete(f"/v1/{kind}/{name}").status_code == 204
    assert not audited(store) and not list(store.glob(f"job-data/{name}*"))


def test_a_changed_solution_is_never_shown(server, client, store):
    id = finished(server, submit(server, QUICK))["id"]
    wait_until(lambda: not list(store.glob(f"active-jobs/{id}*")))
    change_a_byte(*store.glob(f"job-data/{id}*/point-*"))
    assert_named_as_damaged(client, store, "jobs", id)
    client.delete(f"/v1/jobs/{id}")


def test_stray_files_stop_nothing(server, client, store, squares):
    request = {"inputs": {"x": [31]}, "store": ["outputs/y"], "ttl_seconds": 0.001}
    ref = client.post(f"{squares}/forward", json=request).json()["outputs"]["y"]["ref"]
    folders = [store, *(path for path in store.glob("[a-z]*") if path.is_dir())]
    for folder in folders:
        (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    for path in "/v1/pipelines", "/v1/tensors", "/v1/jobs", "/v1/models", "/umbridge/Info":
        assert "DS_Store" not in client.get(path).raise_for_status().text
    assert finished(server, submit(server, QUICK))["status"] == "succeeded"
    wait_until(lambda: not (store / "tensor-data" / ref).exists())
    checked = server.command("store", "check")
    assert (checked.returncode, checked.stdout.count(".DS_Store")) == (1, len(folders))
