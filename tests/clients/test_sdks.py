import json
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema_rs
import pytest

ROOT = Path(__file__).parents[2]
OPENAPI = ROOT / "openapi"
# `make sdk-test` adds the two that need compilers of their own.
LANGUAGES = os.environ.get("SDKS", "python typescript").split()


def java_example(folder):
    """The generator's own jar has the Jackson that its code needs, so no Maven repository is asked."""
    libraries = [*files("openapi_generator_cli").glob("*.jar"), "/usr/share/java/geronimo-annotation-1.3-spec.jar"]
    path = os.pathsep.join(map(str, [*libraries, "classes"]))
    sources = [*folder.glob("src/main/**/*.java"), "example/Example.java"]
    subprocess.run(["javac", "-proc:none", "-cp", path, "-d", "classes", *sources], cwd=folder, check=True)
    return ["java", "-cp", path, "Example"]


EXAMPLES = {
    "python": lambda _: [sys.executable, "example.py"],
    "typescript": lambda _: ["node", "example.js"],
    "java": java_example,
    "go": lambda _: ["go", "run", "./example"],
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_generated_client_publishes_and_calls_a_model_and_reads_an_error(server, tmp_path, language):
    tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"OUT": str(tmp_path), "PATH": tools}
    subprocess.run([OPENAPI / "generate.sh", language], env=environment, check=True)
    command = [*EXAMPLES[language](tmp_path / language), server.url]
    gradient, error = subprocess.check_output(command, cwd=tmp_path / language, text=True).splitlines()
    assert [float(value) for value in gradient.split()] == [4 * 0.123456789012, -10]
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
