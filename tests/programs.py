"""Short ways to write pipelines in tests."""

import gradpipe
from gradpipe.cpu.schedule.kernels import CHOICES
from gradpipe.language.models import parse_pipeline
from gradpipe.passes.order import SWITCHES
from gradpipe.runtime.compiled import CompiledPipeline
from gradpipe.runtime.compiler import Compiler
from gradpipe.settings import EngineSettings

OPTIONAL = sorted({*SWITCHES, *CHOICES})


def pipeline(inputs, stages, outputs=None, dtype="float32", **more):
    """An input is a name and its shape, or its fields. A stage is a name and its expression, or its fields."""
    declared = [
        {"name": name, "dtype": dtype} | (value if isinstance(value, dict) else {"shape": value})
        for name, value in inputs.items()
    ]
    if isinstance(stages, dict):
        stages = [{"name": name} | (v if isinstance(v, dict) else {"expr": v}) for name, v in stages.items()]
    return {"inputs": declared, "stages": stages, "outputs": outputs or [stages[-1]["name"]], **more}


def compiled(*parts, settings=None, **more):
    return gradpipe.compile(pipeline(*parts, **more), "cpu", settings=EngineSettings(**settings or {}))


def compiled_without(source, passes=(), **settings):
    """Unlike `gradpipe.compile`, it builds no variant until one is called."""
    parsed = parse_pipeline(source)
    return CompiledPipeline(parsed, Compiler(parsed, "cpu", EngineSettings(**settings), frozenset(passes)))


def compiler(*parts, **more):
    return Compiler(parse_pipeline(pipeline(*parts, **more)), "cpu", EngineSettings())
