import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

ROOT = Path(__file__).parents[2]
OPENAPI = ROOT / "openapi"


@pytest.mark.parametrize(
    ("language", "example"), [("python", [sys.executable, "example.py"]), ("typescript", ["node", "example.js"])]
)
def test_a_generated_client_takes_a_gradient_and_reads_an_error(server, tmp_path, language, example):
    tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"OUT": str(tmp_path), "PATH": tools}
    subprocess.run([OPENAPI / "generate.sh", language], env=environment, check=True)
    gradient, error = subprocess.check_output([*example, server.url], cwd=tmp_path / language, text=True).splitlines()
    assert [float(value) for value in gradient.split()] == [2 * 0.123456789012, -5]
    assert error == "invalid_pipeline /stages/0/expr 9"


def test_the_pipeline_schema_is_current():
    printed = subprocess.check_output([sys.executable, OPENAPI / "pipeline_schema.py"], text=True)
    assert (OPENAPI / "pipeline.schema.json").read_text() == printed


def test_the_pipeline_schema_takes_the_examples_and_flags_a_typo(layer):
    schema = jsonschema_rs.validator_for(json.loads((OPENAPI / "pipeline.schema.json").read_text()))
    for path in (ROOT / "examples" / "pipelines").glob("*.json"):
        schema.validate(json.loads(path.read_text()))
    assert schema.is_valid(layer)
    assert not schema.is_valid(layer | {"stages": [{"name": "y", "exp": "x"}]})
