import json
from pathlib import Path

from gradpipe_service.app import openapi_text

DOCUMENT = Path(__file__).parents[2] / "openapi" / "openapi.json"


def objects(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(child)


def test_the_document_is_current():
    assert DOCUMENT.read_text() == openapi_text(), "python -m gradpipe_service.app > openapi/openapi.json"


def test_the_document_has_nothing_that_breaks_generated_clients():
    document = json.loads(openapi_text())
    for schema in objects(document):
        assert not {"anyOf", "oneOf", "allOf"} & set(schema), schema
        if isinstance(kind := schema.get("type"), str):
            assert kind != "null" and "default" not in schema and schema.get("additionalProperties") is not False
            assert schema.get("format") == {"number": "double", "integer": "int64"}.get(kind, schema.get("format"))
        if "$ref" in schema:
            _, _, section, name = schema["$ref"].split("/")
            assert name in document["components"][section]
    assert not any(name == "Map" or "_" in name or "-" in name for name in document["components"]["schemas"])


def test_every_sample_body_works(client):
    paths = json.loads(openapi_text())["paths"]
    posts = {path: methods["post"] for path, methods in paths.items() if "post" in methods}
    for path, operation in sorted(posts.items(), key=lambda item: item[0] != "/v1/pipelines"):
        if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            values = {each["name"]: each["example"] for each in operation.get("parameters", ()) if "example" in each}
            query = {name: value for name, value in values.items() if f"{{{name}}}" not in path}
            reply = client.post(path.format(**values), params=query, json=body["example"])
            assert reply.is_success, (path, reply.text)
