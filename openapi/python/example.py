"""Publishes a model, takes its gradient and reads an error. Usage: python example.py URL"""

import sys

from gradpipe_sdk import Client
from gradpipe_sdk.api.models import publish_model
from gradpipe_sdk.api.pipelines import compile_
from gradpipe_sdk.api.runs import gradient
from gradpipe_sdk.models import (
    GradientRequest,
    GradientRequestInputs,
    Input,
    Pipeline,
    PublishRequest,
    PublishRequestInputs,
    Stage,
    Tensor,
)


def with_loss(expr):
    inputs = [Input(name="x", dtype="float64", shape=["N"]), Input(name="w", dtype="float64")]
    return Pipeline(inputs=inputs, stages=[Stage(name="loss", expr=expr)], outputs=["loss"])


client = Client(sys.argv[1])
compiled = compile_.sync(client=client, body=with_loss("sum(w * x * x)"))
bound = PublishRequestInputs()
bound["w"] = Tensor(data=[2])
model = publish_model.sync("squares", client=client, body=PublishRequest(pipeline=compiled.id, inputs=bound))

inputs = GradientRequestInputs()
inputs["x"] = Tensor(data=[0.123456789012, -2.5])
result = gradient.sync(f"squares@{model.version}", client=client, body=GradientRequest(inputs=inputs))
print(*result.gradients["x"].data)

problem = compile_.sync(client=client, body=with_loss("sum(x * y)"))
print(problem.code, problem.pointer, problem.column)
