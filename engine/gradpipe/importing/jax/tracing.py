"""From a function and example arguments to a jaxpr, with names for all that goes in and comes out."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import JAXSparse
from jax.extend.core import ClosedJaxpr, Literal, jaxprs_in_params

from gradpipe.errors import Error
from gradpipe.importing.builder import Builder
from gradpipe.importing.examples import NamedAxes, checked_sizes
from gradpipe.importing.jax.walker import PRIMITIVES, Walker, needed, own_dtype
from gradpipe.importing.names import identifier
from gradpipe.importing.refusals import blaming, refuse_missing
from gradpipe.importing.values import Value
from gradpipe.importing.writer import Imported, written
from gradpipe.settings import EngineSettings

NEEDS_A_VALUE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError, IndexError)


def import_function(
    function: Callable[..., Any], examples: Mapping[str, Any], sizes: NamedAxes, settings: EngineSettings
) -> Imported:
    leaves = {name: leaf for name, leaf in named_leaves(examples) if is_numeric(leaf)}
    sizes = checked_sizes(sizes, {name: np.shape(leaf) for name, leaf in leaves.items()})
    try:
        closed, results = traced(function, examples, leaves, sizes)
    except NEEDS_A_VALUE:  # as `range(steps)` does, so Python's own integers become constants
        leaves = {name: leaf for name, leaf in leaves.items() if not isinstance(leaf, int)}
        closed, results = traced(function, examples, leaves, sizes)
    builder = Builder(settings)
    walker = Walker(builder, partial(name_among, [*named_leaves({**examples, **closure(function)}, opens_sparse=True)]))
    outputs = [name for name, _ in named_leaves(results if is_keyed(results) else {"out": results})]
    if not outputs:
        raise Error("invalid_pipeline", "The function returns no array.")
    names = builder.names.claim_all(leaves)
    claimed = [builder.names.claim(name) for name in outputs]
    for symbol in (word for entries in sizes.values() for word in entries if str(word).isidentifier()):
        builder.size(str(symbol))

    def declared(name: str, aval: Any) -> Value:
        with blaming("An input", name):
            value = builder.input(names[name], own_dtype(aval), tuple(map(walker.extent, aval.shape)))
        if name not in examples and name not in sizes:
            builder.weights[value.name] = np.asarray(leaves[name], value.dtype)
        elif type(leaves[name]) in (bool, int, float):
            builder.inputs[value]["default"] = leaves[name]
        return value

    inputs = [*map(declared, leaves, closed.in_avals)]
    for name, aval in zip(outputs, closed.out_avals, strict=True):
        with blaming("An output", name):
            own_dtype(aval)
    try:
        values = walker.walk(with_constants_drawn(closed), inputs)
    finally:  # What follows a missing primitive may fail for want of it.
        refuse_missing(walker.missing)
    return written(builder, dict(zip(claimed, values, strict=True)), name=getattr(function, "__name__", "").strip("<>"))


def traced(
    function: Callable[..., Any], examples: Mapping[str, Any], leaves: Mapping[str, Any], sizes: NamedAxes
) -> tuple[Any, Any]:
    """The jaxpr of the function of these leaves, and the shapes of its results."""
    scope = jax.export.SymbolicScope()
    fixed, structure = dict(named_leaves(examples)), jax.tree.structure([*examples.values()], is_leaf=is_sparse)

    def of_leaves(*tracers: Any) -> Any:
        arguments = jax.tree.unflatten(structure, (fixed | dict(zip(leaves, tracers, strict=True))).values())
        return function(**dict(zip(examples, arguments, strict=True)))

    def abstract(name: str) -> Any:
        if name not in sizes:
            return leaves[name]
        shape = jax.export.symbolic_shape(", ".join(map(str, sizes[name])), scope=scope)
        return jax.ShapeDtypeStruct(shape, jax.numpy.result_type(leaves[name]))

    try:
        return jax.make_jaxpr(of_leaves, return_shape=True)(*map(abstract, leaves))
    except jax.errors.InconclusiveDimensionOperation as error:
        detail = f"JAX can't trace the function for all sizes: {str(error).splitlines()[0]}"
        raise Error("invalid_pipeline", f"{detail} Leave that axis out of `sizes`.") from error


def is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, jax.Array):
        return not jax.numpy.issubdtype(leaf.dtype, jax.dtypes.extended)
    is_tensor = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind not in "OSU"
    return is_tensor or isinstance(leaf, int | float | complex)


def is_sparse(node: Any) -> bool:
    """Such a matrix is captured whole, since its parts must agree."""
    return isinstance(node, JAXSparse)


def is_keyed(results: Any) -> bool:
    return isinstance(results, Mapping) or hasattr(results, "_fields")


def named_leaves(trees: Any, opens_sparse: bool = False) -> Iterator[tuple[str, Any]]:
    """`params["dense"]["bias"]` is called params_dense_bias."""
    seen = set[str]()
    for key, tree in (trees if isinstance(trees, Mapping) else trees._asdict()).items():
        for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=None if opens_sparse else is_sparse):
            name = identifier(f"{key} {jax.tree_util.keystr(path)}") if path else str(key)
            while name in seen:
                name += "_"
            seen.add(name)
            yield name, leaf


def closure(function: Any) -> dict[str, Any]:
    """The variables that it sees."""
    if isinstance(function, partial):
        return closure(function.func) | function.keywords | {"argument": function.args}
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return {"self": getattr(function, "__self__", function)}
    try:
        found = inspect.getclosurevars(function)
        variables = {**found.globals, **found.nonlocals}
        jax.tree.leaves([*variables.values()])
    except ValueError:  # an empty cell, or a dict whose keys have no order
        return {}
    return variables


def name_among(candidates: Iterable[tuple[str, Any]], array: np.ndarray) -> str:
    """That of the variable whose memory it has; or, since JAX may have converted it, of the only one with its value."""
    alike = {name: np.asarray(leaf) for name, leaf in candidates if is_numeric(leaf) and np.shape(leaf) == array.shape}
    same = [name for name, leaf in alike.items() if np.may_share_memory(leaf, array)]
    equal = [name for name, leaf in alike.items() if np.array_equal(leaf.astype(array.dtype, copy=False), array)]
    return next((name for name in same if name in equal), equal[0] if len(equal) == 1 else "captured")


def with_constants_drawn(closed: Any) -> Any:
    """JAX computes what needs no input, if it is random or has a missing primitive."""
    jaxpr = closed.jaxpr
    constants = dict(zip(jaxpr.constvars, closed.consts, strict=True))
    # A captured float is a weight, which the caller may change.
    fixed = {var for var in constants if not jax.numpy.issubdtype(var.aval.dtype, np.inexact)}
    drawn, kept = [], []
    for eqn, _ in needed(jaxpr, jaxpr.outvars):
        is_fixed = all(isinstance(atom, Literal) or atom in fixed for atom in eqn.invars)
        is_fixed &= not any(jax.export.is_symbolic_dim(n) for var in eqn.outvars for n in var.aval.shape)
        fixed.update(eqn.outvars if is_fixed else ())
        if is_fixed and not eqn.effects and is_left_to_jax([eqn]):
            drawn += eqn.outvars
        else:
            kept.append(eqn)
    if not drawn:
        return closed
    eqns = [eqn for eqn, _ in needed(jaxpr, drawn)]
    found = jax.core.eval_jaxpr(jaxpr.replace(invars=[], outvars=drawn, eqns=eqns), closed.consts)
    return ClosedJaxpr(jaxpr.replace(constvars=[*constants, *drawn], eqns=kept), [*closed.consts, *found])


def is_left_to_jax(eqns: Sequence[Any]) -> bool:
    return any(
        eqn.primitive.name not in PRIMITIVES
        or eqn.primitive.name.startswith("random_")
        or any(is_left_to_jax(inner.eqns) for inner in jaxprs_in_params(eqn.params))
        for eqn in eqns
    )
