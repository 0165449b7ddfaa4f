"""Compiles a pipeline, takes a gradient and reads an error. Usage: python example.py URL"""

import sys

from gradpipe_sdk import Client
from gradpipe_sdk.api.pipelines import compile_
from gradpipe_sdk.api.runs import gradient
from gradpipe_sdk.models import GradientRequest, GradientRequestInputs, Input, Pipeline, Stage, Tensor


def with_loss(expr):
    x = Input(name="x", dtype="float64", shape=["N"])
    return Pipeline(inputs=[x], stages=[Stage(name="loss", expr=expr)], outputs=["loss"])


client = Client(sys.argv[1])
compiled = compile_.sync(client=client, body=with_loss("sum(x * x)"))
inputs = GradientRequestInputs()
inputs["x"] = Tensor(data=[0.123456789012, -2.5])
result = gradient.sync(compiled.id, client=client, body=GradientRequest(inputs=inputs))
print(*result.gradients["x"].data)

problem = compile_.sync(client=client, body=with_loss("sum(x * y)"))
print(problem.code, problem.pointer, problem.column)
