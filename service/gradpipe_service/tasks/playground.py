"""Checking a pipeline as it is typed, and listing the words of the language. The front end loads only in a worker."""

import inspect

from gradpipe.language.models import Pipeline, parse_pipeline
from gradpipe_service.parsing import parse_with_unique_keys
from gradpipe_service.payloads import Payload
from gradpipe_service.schemas.playground import Language, Outline
from gradpipe_service.workers.context import Context


def outline(context: Context, body: Payload) -> Outline:
    from gradpipe.language.lower import lower
    from gradpipe.runtime.compiler import with_deep_stack

    pipeline = parse_pipeline(parse_with_unique_keys(body))
    model = with_deep_stack(lambda: lower(pipeline, context.settings))
    return Outline(outputs=[output.spec for output in model.outputs], graph=list(model.graph))


def language(_: Context) -> Language:
    from gradpipe.language.advice import CONSTANTS, FUNCTIONS

    functions = {name: _parameters(name) for name in sorted(FUNCTIONS)}
    return Language(pipeline=Pipeline.model_json_schema(), functions=functions, constants=list(CONSTANTS))


def _parameters(function: str) -> str:
    from gradpipe.language.builtins import BUILTINS
    from gradpipe.language.operations import OPERATIONS
    from gradpipe.library.densities import DENSITIES

    if function in BUILTINS:
        parameters = BUILTINS[function].parameters.values()
    elif density := next((each for each in DENSITIES if each.__name__ == function), None):
        parameters = dict(inspect.signature(density).parameters).values()
    else:
        arity = OPERATIONS[function].arity
        return "(x)" if arity == 1 else f"({', '.join('abcdef'[:arity]) if arity else 'a, b, ...'})"
    return f"({', '.join(map(_spelt, parameters))})"


def _spelt(parameter: inspect.Parameter) -> str:
    """A default may be an object of the compiler's, so only its presence is shown."""
    name = f"*{parameter.name}" if parameter.kind is parameter.VAR_POSITIONAL else parameter.name
    return name if parameter.default is parameter.empty else f"{name}=…"
