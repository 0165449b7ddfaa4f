import json
import subprocess

import numpy as np
import pytest
import umbridge
from jobs.fits import finished
from servers import GRADPIPE
from service.samples import SQUARES, data, problem

import gradpipe
from gradpipe_service.cli.jobs import count_elements

SCALED = SQUARES | {"name": "scaled"}


@pytest.fixture
def pipeline(server):
    yield server.compile(SCALED)
    for model in server.client.get("/v1/models?name=m*").json()["items"]:
        server.client.delete(f"/v1/models/{model['name']}")


@pytest.fixture
def publish(client, pipeline):
    def publish(name, **inputs):
        reply = client.post(f"/v1/models/{name}", json={"pipeline": pipeline, "inputs": inputs})
        return reply.raise_for_status().json()

    return publish


def value(client, label, **inputs):
    return data(client.post(f"/v1/pipelines/{label}/forward", json={"inputs": inputs}), "outputs", "y")


def test_a_name_is_the_latest_version_and_a_request_overrides_what_it_binds(client, pipeline, publish):
    first, second = publish("m", w=2), publish("m", w=3, x=[1])
    assert (first["version"], second["version"], second["pipeline"]) == (1, 2, pipeline)
    assert first["inputs"]["w"]["dtype"] == "float32"
    assert [value(client, label, x=[2]) for label in ("m@1", "m@2", "m", pipeline)] == [[8], [12], [12], [4]]
    assert value(client, "m") == [3]
    assert client.get("/v1/models/m").json() == second | {"versions": [first, second]}
    assert client.get("/v1/models/m@1").json()["versions"] == [first]
    assert client.get("/v1/pipelines/m").json()["id"] == pipeline
    for label in "m@3", "m@0", "m@", "M", "m@1@1":
        assert problem(client.post(f"/v1/pipelines/{label}/forward", json={})) == (404, "not_found")


def test_a_model_can_build_on_another(client, publish):
    publish("m", w=2)
    client.post("/v1/models/more", json={"pipeline": "m@1", "inputs": {"x": [3]}})
    client.delete("/v1/models/m")
    assert value(client, "more") == [18]


def test_models_are_listed_in_pages_and_by_name(client, publish):
    versions = [publish(name) for name in ("mA.1", "ma.1", "mb")]
    page = client.get("/v1/models?name=m*&limit=1").json()
    rest = client.get("/v1/models", params={"name": "m*", "cursor": page["next_cursor"]}).json()
    assert page["items"] + rest["items"] == versions


def test_what_a_version_uses_stays_for_as_long_as_it_does(client, pipeline, publish):
    ref = client.post("/v1/tensors", json=[7.25]).json()["ref"]
    publish("m", w=1), publish("m", x={"ref": ref})
    for path in f"/v1/tensors/{ref}", f"/v1/pipelines/{pipeline}", "/v1/pipelines/m":
        assert problem(refusal := client.delete(path)) == (409, "in_use") and "m@" in refusal.json()["detail"]
    assert client.delete("/v1/models/m@2").status_code == client.delete(f"/v1/tensors/{ref}").status_code == 204
    assert publish("m")["version"] == 3
    assert client.delete("/v1/models/m").status_code == client.delete(f"/v1/pipelines/{pipeline}").status_code == 204
    assert problem(client.get("/v1/models/m")) == problem(client.delete("/v1/models/m")) == (404, "not_found")


@pytest.mark.parametrize(
    ("name", "fields", "status", "pointer"),
    [
        ("m", {"inputs": {"z": 1}}, 422, "/inputs/z"),
        ("m", {"inputs": {"x": [[1], [2]]}}, 422, "/inputs/x"),
        ("m", {"inputs": {"x": {"ref": "0" * 64}}}, 404, "/inputs/x"),
        ("m", {"pipeline": "0" * 64}, 404, "/pipeline"),
        ("m@1", {}, 422, "/name"),
        (".m", {}, 422, "/name"),
        ("a" * 64, {}, 422, "/name"),
    ],
)
def test_a_bad_request_publishes_nothing(client, pipeline, name, fields, status, pointer):
    reply = client.post(f"/v1/models/{name}", json={"pipeline": pipeline} | fields)
    assert (reply.status_code, reply.json()["pointer"]) == (status, pointer)
    assert client.get(f"/v1/models/{name}").status_code == 404


@pytest.mark.parametrize(
    ("inputs", "fault"),
    [
        ({"a": [[1, 2]], "b": [1, 2]}, None),
        ({"c": [1, 2, 3]}, None),
        ({"a": [[1, 2, 3]]}, "a"),
        ({"a": [[1, 2]], "b": [1]}, "b"),
        ({"c": [1, 2, 3], "k": 1}, "c"),
    ],
)
def test_only_sizes_that_no_call_could_put_right_are_refused(server, client, inputs, fault):
    shapes = [{"name": name, "shape": shape} for name, shape in (("a", ["N", 2]), ("b", ["N + 1"]), ("c", ["2 * k"]))]
    sized = SQUARES | {"inputs": [*SQUARES["inputs"], {"name": "k", "dtype": "int64", "default": 1}, *shapes]}
    reply = client.post("/v1/models/sized", json={"pipeline": server.compile(sized), "inputs": inputs})
    assert reply.json().get("pointer") == (fault and f"/inputs/{fault}")
    assert client.delete("/v1/models/sized").status_code == (404 if fault else 204)


def test_a_name_stands_in_a_check_a_job_and_umbridge(server, client, publish):
    publish("m", w=2, x=[3])
    assert client.post("/v1/pipelines/m/check", json={}).json()["passed"]
    started = client.post("/v1/pipelines/m/minimize", json={"wrt": ["x"]})
    job = finished(server, started.headers["Location"])
    assert (job["model"], job["history"][0], job["loss"]) == ("m@1", 18, pytest.approx(0, abs=1e-9))
    assert [each["id"] for each in client.get("/v1/jobs?name=m").json()["items"]] == [job["id"]]

    publish("m", w=2)
    model = umbridge.HTTPModel(f"{server.url}/umbridge".replace("//", "//anyone:first-secret@"), "m")
    assert (model.get_input_sizes({"N": 2}), model([[1, 2]])) == ([2], [[10]])


def test_python_publishes_and_calls_by_id_name_and_ref(server, pipeline, tmp_path):
    with gradpipe.Client(server.url, "first-secret") as client:
        x = np.arange(300_000.0)
        first = client.publish("m", client.pipeline(pipeline), {"x": x, "w": 0.5}, "large")
        client.publish("m", gradpipe.compile(SCALED), {"w": 4})
        assert (first.label, first.description, client.model("m").version) == ("m@1", "large", 2)
        np.testing.assert_array_equal(client.model("m@1").gradient({}).gradients["x"], x)
        np.testing.assert_array_equal(client.download(first.bound["x"]), np.float32(x), strict=True)
        assert count_elements(first, {}, ["x", "w"]) == 300_001
        assert client.compile("m").forward({"x": [2]}).outputs["y"] == 16
        assert [each["version"] for each in client.models("m")] == [2]
        (tmp_path / "p.json").write_text(json.dumps(SCALED))
        assert [client.publish("m", source).id for source in (SCALED, tmp_path / "p.json")] == [pipeline] * 2
        client.delete_model("m")
        for name in "m", "..", "absent.json", "m@latest":
            for find in client.model, client.compile:
                with pytest.raises(gradpipe.Error, match="neither a model"):
                    find(name)


def test_commands_take_an_id_a_name_and_a_ref(server, client, pipeline, tmp_path):
    def run(line):
        command = [GRADPIPE, *line.split(), "--url", server.url, "--api-key", "first-secret"]
        return subprocess.check_output(command, cwd=tmp_path)

    (tmp_path / "m").mkdir()  # As `gradpipe import --out m` leaves.
    (tmp_path / "w.csv").write_text("3\n")
    np.savez(tmp_path / "weights.npz", x=[5, 5], other=[0])
    ref = client.post("/v1/tensors", json=[1, 2]).json()["ref"]
    assert run(f"publish m {pipeline} --input w=w.csv --data weights.npz") == b"m@1\n"
    assert value(client, "m@1") == [150]
    assert json.loads(run(f"run m --input x={ref}"))["outputs"]["y"]["data"] == [15]
