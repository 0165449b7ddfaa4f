"""Prints the JSON Schema of a pipeline, for editors: python openapi/pipeline_schema.py > openapi/pipeline.schema.json

Unlike the OpenAPI document, it allows the looser forms that people write by hand, and flags unknown fields.
"""

import json

from gradpipe import Pipeline


def schema():
    document = Pipeline.model_json_schema()
    for model in document["$defs"].values():
        for name, field in model["properties"].items():
            if name in ("shape", "steps"):
                field.get("items", field)["type"] = ["string", "integer"]
            elif name in ("default", "value"):
                del field["type"], field["format"]
                field["anyOf"] = [{"type": "number"}, {"enum": ["Infinity", "-Infinity", "NaN"]}]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **document}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
