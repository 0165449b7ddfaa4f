"""A pipeline's JSON, as pydantic models. They check each field's form; lowering checks what it means.

The service publishes these models, so their schema keeps to what generated clients can use: no unions, no
nulls and no defaults. An omitted field is `None` here, which keeps a document as it was posted.
"""

import json
import sys
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from gradpipe.errors import Error, pointer_to

NON_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}
LISTED_FAULTS = 20


def number(value: object) -> int | float:
    if isinstance(value, str) and value in NON_FINITE.values():
        return float(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise PydanticCustomError("number_type", "Input should be a number")
    if not isinstance(value, Integral):
        return float(value) + 0.0  # -0.0 becomes 0.0, since a pipeline's id can't tell them apart
    if abs(int(value)) > sys.float_info.max:
        raise PydanticCustomError("number_size", "Input should be a number that fits a float64")
    return int(value)


def whole_number(value: object) -> int:
    """Clients turn 10 into 10.0 and back."""
    exact = number(value)
    if not abs(exact) < 2**63 or exact % 1:
        raise PydanticCustomError("int_type", "Input should be an integer that fits an int64")
    return int(exact)


def as_json(value: int | float) -> int | float | str:
    return NON_FINITE.get(repr(value), value)


def as_text(size: object) -> str:
    return size if isinstance(size, str) else str(whole_number(size))


T = TypeVar("T")
Omissible = Annotated[
    T | None, GetPydanticSchema(get_pydantic_json_schema=lambda nullable, publish: publish(nullable)["anyOf"][0])
]

# Any constraint makes pydantic refuse lone surrogates, which have no UTF-8 form.
Text = Annotated[str, StringConstraints(strict=True, min_length=0), WithJsonSchema({"type": "string"})]
Size = Annotated[Text, BeforeValidator(as_text)]
Number = Annotated[
    int | float,
    PlainValidator(number),
    PlainSerializer(as_json),
    WithJsonSchema({"type": "number", "format": "double"}),
]
Count = Annotated[
    int,
    Field(ge=0),
    BeforeValidator(whole_number),
    WithJsonSchema({"type": "integer", "format": "int64", "minimum": 0}),
]
# fmt: off
Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "float32", "float64",
    "complex64", "complex128",
]
# fmt: on
Boundary = Literal["zero", "clamp", "wrap", "symmetric", "reflect"]

SHAPE = "One size expression for each axis; integers are accepted too."
BOUNDARY = "What a read outside the tensor gives. Without one, such a read is an error."


def without_defaults(schema: dict[str, Any]) -> None:
    for field in schema["properties"].values():
        field.pop("default", None)


def optional(description: str, alias: str | None = None) -> Any:
    return Field(None, description=description, alias=alias)


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True, json_schema_extra=without_defaults)

    @model_validator(mode="before")
    @classmethod
    def name_unknown_field(cls, data: Any) -> Any:
        """Says which field was meant, where pydantic would say only that there is one too many."""
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                shown = str(key)[:80].encode(errors="backslashreplace").decode()
                close = get_close_matches(shown, known, n=1)
                remedy = f"did you mean {close[0]!r}?" if close else f"the fields are {', '.join(known)}"
                raise PydanticCustomError(
                    "unknown_field", "Unknown field '{key}'; {remedy}", {"remedy": remedy, "key": shown}
                )
        return data


class Input(Part):
    """A tensor that each run supplies, or an argument of a block."""

    name: Text = Field(description="A Python identifier that doesn't start with an underscore.")
    dtype: Omissible[Dtype] = optional("The element type. Omitted: float32, or in a block, the argument's.")
    shape: Omissible[list[Size]] = optional(
        f"{SHAPE} A name that stands alone is a size, bound from the data. "
        "Omitted: a scalar, or in a block, the argument's shape."
    )
    default: Omissible[Number] = optional("Stands in for this scalar when a run omits it.")
    differentiable: Omissible[StrictBool] = optional("False keeps a float input out of the default gradient.")
    boundary: Omissible[Boundary] = optional(BOUNDARY)
    description: Omissible[Text] = optional("Free text.")


class Param(Part):
    """A scalar that is fixed at compile time."""

    name: Text = Field(description="The name that expressions use.")
    dtype: Omissible[Dtype] = optional("Omitted: int64, so a fraction needs a float type.")
    value: Number = Field(description="The value.")


class Function(Part):
    """A scalar function, which any expression can call."""

    name: Text = Field(description="The name that calls use. It shadows a built-in.")
    args: list[Text] = Field(description="The names of its arguments.")
    expr: Text = Field(description="Its value. It sees its arguments, earlier functions, params, sizes and inputs.")
    derivatives: Omissible[list[Text]] = optional("One partial derivative for each argument, to replace those derived.")
    description: Omissible[Text] = optional("Free text.")


class LoopState(Part):
    """A tensor that a loop carries from step to step, or that a solver finds."""

    name: Text = Field(description="Its name inside the loop, and that of its final value after it.")
    init: Text = Field(description="A whole-array expression: its value before the first step.")
    next: Omissible[Text] = optional("Loop: a whole-array expression, its value in the next step.")
    residual: Omissible[Text] = optional("Root: a whole-array expression of its shape, which is to be zero.")
    preconditioner: Omissible[Text] = optional("Root, with cg or gmres: multiplies its residual. Omitted: 1.")
    rate: Omissible[Text] = optional("ODE: a whole-array expression, its derivative in time.")
    dtype: Omissible[Dtype] = optional("The type that `init` is cast to.")
    shape: Omissible[list[Size]] = optional(f"The shape that `init` is broadcast to. {SHAPE}")
    boundary: Omissible[Boundary] = optional(BOUNDARY)


class LoopResult(Part):
    """A value that a loop gathers over its steps."""

    name: Text = Field(description="Its name after the loop.")
    of: Text = Field(description="A whole-array expression, evaluated in each step.")
    mode: Literal["last", "sum", "prod", "stack"] = Field(description="How the steps' values are folded.")


class Stage(Part):
    """One step of a pipeline. Its `kind` decides which of the other fields apply."""

    kind: Omissible[Literal["map", "scan", "scatter", "loop", "root", "ode", "if"]] = optional("Omitted: map.")
    name: Omissible[Text] = optional("The tensor that a map, scan or scatter defines.")
    names: Omissible[list[Text]] = optional("Map: in place of `name`, one for each result of a call that has several.")
    index: Omissible[list[Text]] = optional(
        "One variable for each axis. A map without them is a whole-array expression; "
        "a loop with them runs once for each element."
    )
    shape: Omissible[list[Size]] = optional(SHAPE)
    expr: Omissible[Text] = optional("Map and scan: an element's value. Scatter: what each point contributes.")
    dtype: Omissible[Dtype] = optional("The type that the result is cast to.")
    boundary: Omissible[Boundary] = optional(BOUNDARY)
    reverse: Omissible[list[Text]] = optional("Scan: the index variables that count down.")
    over: Omissible[list[Text]] = optional("Scatter: loops such as `p in range(N) if w[p] > 0`, outermost first.")
    at: Omissible[list[Text]] = optional("Scatter: the target element, one integer expression for each axis.")
    combine: Omissible[Literal["sum", "max", "min"]] = optional("Scatter: how contributions meet. Omitted: sum.")
    counter: Omissible[Text] = optional("Loop: a name for the step's number, from 0.")
    steps: Omissible[Size] = optional(
        "Loop and solvers: a size expression or an integer; with `while`, the most that may run."
    )
    state: Omissible[list[LoopState]] = optional("Loop and solvers: what it carries from step to step.")
    stages: Omissible[list["Stage"]] = optional(
        "Loop and solvers: the stages that each step runs first. If: those that it may skip."
    )
    condition: Omissible[Text] = optional("If: a scalar. When it is false the stages are skipped, and are zero.")
    while_: Omissible[Text] = optional("Loop: a scalar, tested after each step; false ends the loop.", alias="while")
    results: Omissible[list[LoopResult]] = optional("Loop: values gathered over the steps.")
    count: Omissible[Text] = optional("Loop and solvers: a name for the number of steps run.")
    method: Omissible[Literal["newton", "cg", "gmres", "explicit", "stiff"]] = optional(
        "Root: newton (if omitted), cg or gmres. ODE: explicit (if omitted) or stiff."
    )
    tolerance: Omissible[Number] = optional("Root and ODE: the relative tolerance.")
    absolute_tolerance: Omissible[Number] = optional("ODE: the absolute tolerance of each step.")
    time: Omissible[Text] = optional("ODE: a name for the time.")
    times: Omissible[Text] = optional("ODE: a whole-array expression for the times at which the states are wanted.")
    description: Omissible[Text] = optional("Free text.")


class Block(Part):
    """Stages that a whole-array expression can call, with tensors as arguments."""

    name: Text = Field(description="The name that calls use. It shadows a built-in.")
    inputs: list[Input] = Field(description="Its arguments, in order.")
    stages: list[Stage] = Field(description="They see its inputs, the params, the functions and earlier blocks.")
    output: Omissible[Text] = optional("The name of the tensor that a call gives.")
    outputs: Omissible[list[Text]] = optional("In place of `output`, the names of a call's several results.")
    jvp: Omissible[list[Stage]] = optional(
        "Replaces its derivative: stages that are given d_NAME for each input, and define it for each output."
    )
    vjp: Omissible[list[Stage]] = optional(
        "Replaces its gradient: stages that are given d_NAME for each output, and define it for each input."
    )
    description: Omissible[Text] = optional("Free text.")


class Pipeline(Part):
    """A tensor program."""

    format: Omissible[Annotated[Literal[1], BeforeValidator(whole_number)]] = optional("The language's version.")
    name: Omissible[Text] = optional("Free text.")
    description: Omissible[Text] = optional("Free text.")
    inputs: list[Input] = Field(description="The tensors that each run supplies.")
    params: Omissible[list[Param]] = optional("Scalars that are fixed at compile time.")
    estimates: Omissible[dict[Text, Count]] = optional("Typical values of sizes, by name: a hint for the scheduler.")
    functions: Omissible[list[Function]] = optional("Scalar functions.")
    blocks: Omissible[list[Block]] = optional("Functions of whole tensors.")
    stages: list[Stage] = Field(description="The stages, in order: each sees what stands before it.")
    outputs: list[Text] = Field(description="The names of the tensors that a run returns.")

    def document(self) -> dict[str, Any]:
        """The pipeline as JSON data, with shape entries and steps as strings, and no defaults filled in."""
        return self.model_dump(mode="json", exclude_none=True)


def parse_pipeline(document: object) -> Pipeline:
    """The pipeline that some JSON data describes."""
    try:
        return Pipeline.model_validate(document)
    except ValidationError as error:
        first, *others = error.errors(include_url=False, include_input=False)[:LISTED_FAULTS]
        if first["type"].startswith("recursion"):
            detail = "Loops are nested too deeply; the setting max_loop_depth gives the limit"
            raise Error("too_large", detail, "/" + str(first["loc"][0])) from None
        also = "".join(f". At {place_of(fault)}: {fault['msg']}" for fault in others)
        raise Error("invalid_pipeline", describe(first) + also, place_of(first)) from None


def place_of(fault: ErrorDetails) -> str:
    unknown = [fault["ctx"]["key"]] if fault["type"] == "unknown_field" else []
    return pointer_to(*fault["loc"], *unknown)


def describe(fault: ErrorDetails) -> str:
    match fault["type"]:
        case "missing":
            return f"The field {fault['loc'][-1]!r} is required"
        case "model_type":
            return "Input should be a JSON object"
    return fault["msg"]


def read_pipeline(source: dict[str, Any] | Pipeline | str | Path) -> Pipeline:
    """A pipeline, from JSON data or from the path of a JSON file."""
    if not isinstance(source, str | Path):
        return parse_pipeline(source)
    try:
        document = json.loads(Path(source).read_bytes(), object_pairs_hook=Members)
        return parse_pipeline(with_unique_keys(document))
    except OSError as error:
        raise Error("not_found", f"The pipeline file can't be read: {error}") from None
    except ValueError as error:
        raise Error("invalid_pipeline", f"{source} is not valid JSON: {error}") from None
    except RecursionError:
        raise Error("too_large", f"The JSON in {source} is nested too deeply") from None


class Members(list[tuple[str, Any]]):
    """A JSON object's keys and values, as they were written."""


def with_unique_keys(value: Any, pointer: str = "") -> Any:
    if isinstance(value, Members):
        members = {}
        for key, member in value:
            if key in members:
                raise Error("invalid_pipeline", f"The key {key!r} is a duplicate; keep one", pointer + pointer_to(key))
            members[key] = with_unique_keys(member, pointer + pointer_to(key))
        return members
    if isinstance(value, list):
        return [with_unique_keys(item, f"{pointer}/{position}") for position, item in enumerate(value)]
    return value
