import hashlib
import json
import subprocess
import sys

import pytest

from gradpipe import Error
from gradpipe.language.identity import pipeline_id
from gradpipe.language.models import Pipeline, parse_pipeline, read_pipeline

BASE = {"inputs": [{"name": "x", "shape": ["N", 3]}], "stages": [], "outputs": ["x"]}


def id_with(**fields):
    return pipeline_id(parse_pipeline(BASE | fields), "cpu")


def test_a_document_is_as_posted_with_sizes_as_text():
    loop = {"kind": "loop", "steps": 5.0, "stages": [], "while": "True"}
    document = parse_pipeline(BASE | {"stages": [loop]}).document()
    assert document == {
        "inputs": [{"name": "x", "shape": ["N", "3"]}],
        "stages": [loop | {"steps": "5"}],
        "outputs": ["x"],
    }


def test_the_id_hashes_the_canonical_form():
    text = '{"pipeline":{"inputs":[{"name":"x","shape":["N","3"]}],"outputs":["x"],"stages":[]},"target":"cpu"}'
    assert id_with() == hashlib.sha256(text.encode()).hexdigest()
    assert id_with() != pipeline_id(parse_pipeline(BASE), "cuda")


def test_ids_differ_exactly_where_numbers_do():
    def of(value):
        return id_with(params=[{"name": "p", "value": value}])

    distinct = [2**53, 2**53 + 1, 2**63 - 1, 2**63 - 2, float("inf"), float("-inf"), float("nan"), 0]
    assert len(set(map(of, distinct))) == len(distinct)
    assert (of(10), of(2**60), of("Infinity")) == (of(10.0), of(2.0**60), of(float("inf")))


def test_a_document_with_extreme_numbers_survives_strict_json():
    params = [{"name": "p", "value": 2**63 - 1}, {"name": "q", "dtype": "float32", "value": float("-inf")}]
    original = parse_pipeline(BASE | {"params": params})
    assert parse_pipeline(json.loads(json.dumps(original.document(), allow_nan=False))) == original


@pytest.mark.parametrize(
    ("fields", "pointer", "words"),
    [
        ({"stagse": []}, "/stagse", "did you mean 'stages'"),
        ({"a/b": 1}, "/a~1b", "the fields are"),
        ({"format": 2}, "/format", "1"),
        ({"format": True}, "/format", "number"),
        ({"name": "\ud800"}, "/name", "unicode"),
        ({"inputs": [{}]}, "/inputs/0/name", "required"),
        ({"inputs": [3]}, "/inputs/0", "JSON object"),
        ({"inputs": [{"name": "x", "dtype": "float16"}]}, "/inputs/0/dtype", "float32"),
        ({"inputs": [{"name": "x", "shape": [1.5]}]}, "/inputs/0/shape/0", "integer"),
        ({"inputs": [{"name": "x", "shape": [True]}]}, "/inputs/0/shape/0", "number"),
        ({"inputs": [{"name": "x", "default": True}]}, "/inputs/0/default", "number"),
        ({"inputs": [{"name": "x", "default": 10**400}]}, "/inputs/0/default", "float64"),
        ({"inputs": [{"name": "x", "differentiable": 0}]}, "/inputs/0/differentiable", "boolean"),
        ({"estimates": {"N": -1}}, "/estimates/N", "0"),
        ({"stages": [{"kind": "loop", "stages": [{"expr": 1}]}]}, "/stages/0/stages/0/expr", "string"),
    ],
)
def test_a_malformed_field_is_named(fields, pointer, words):
    with pytest.raises(Error) as caught:
        parse_pipeline(BASE | fields)
    assert (caught.value.code, caught.value.pointer) == ("invalid_pipeline", pointer)
    assert words in caught.value.detail


def test_at_most_twenty_faults_are_listed():
    with pytest.raises(Error) as caught:
        parse_pipeline(BASE | {"outputs": [0] * 1000})
    assert caught.value.detail.count("valid string") == 20


def test_a_file_is_read(tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(BASE))
    assert read_pipeline(str(tmp_path / "p.json")) == read_pipeline(BASE)


@pytest.mark.parametrize(
    ("text", "code", "pointer"),
    [
        ('{"inputs": [{"name": "x", "name": "y"}]}', "invalid_pipeline", "/inputs/0/name"),
        ("{", "invalid_pipeline", None),
        ("[" * 100_000, "too_large", None),
        (None, "not_found", None),
    ],
    ids=["duplicate", "syntax", "deep", "missing"],
)
def test_a_bad_file_is_refused(tmp_path, text, code, pointer):
    if text:
        (tmp_path / "p.json").write_text(text)
    with pytest.raises(Error) as caught:
        read_pipeline(tmp_path / "p.json")
    assert (caught.value.code, caught.value.pointer) == (code, pointer)


def test_the_schema_has_no_unions_nulls_or_defaults():
    for model in (schema := Pipeline.model_json_schema(), *schema["$defs"].values()):
        for field in model["properties"].values():
            assert field["type"] != "null" and field["description"]
            assert not {"anyOf", "default"} & field.keys()


def test_the_models_do_not_import_numba():
    code = "import sys, gradpipe.language.identity; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
