"""A pipeline's own demands on its data."""

from gradpipe.ir import build
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array
from gradpipe.language.builtins.arguments import Operand, Text
from gradpipe.language.builtins.table import builtin
from gradpipe.language.values import rewritten


@builtin()
def require(use: Application, condition: Operand, x: Operand, message: Text) -> Array:
    text = f"{use.stage}: {message}".replace("{", "{{").replace("}", "}}")
    ok, fault = use.truth(condition.stretchable), use.place.fault("invalid_request", text)
    return Array(use.broadcast(condition, x), rewritten(x.stretchable, lambda part: build.require(ok, part, fault, [])))
