"""The operators of `ai.onnx.ml`, which scikit-learn's models use. A class with a name is given as its position."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradpipe.importing import arrays
from gradpipe.importing.arrays import cast, formula, reduced
from gradpipe.importing.control import Step, Values, loop
from gradpipe.importing.extents import whole
from gradpipe.importing.indexing import take, take_along
from gradpipe.importing.onnx.table import OPERATORS, Node, chosen, operator
from gradpipe.importing.values import UnsupportedError, Value

Floats = Sequence[float]
COMPARISONS = {"LEQ": "<=", "LT": "<", "GTE": ">=", "GT": ">", "EQ": "==", "NEQ": "!="}
KERNELS = {
    "LINEAR": "{0}",
    "POLY": "({1} * {0} + {2}) ** {3}",
    "RBF": "exp(-{1} * {0})",
    "SIGMOID": "tanh({1} * {0} + {2})",
}


def floats(x: Value) -> Value:
    return x if x.is_float else cast(x, "float32")


def table_of(x: Value) -> Value:
    return floats(arrays.unsqueeze(x, 0) if x.rank == 1 else x)


def weight(x: Value, name: str, elements: Any) -> Value:
    return x.builder.weight(x.builder.names.claim(name), np.asarray(elements, x.dtype))


def transformed(scores: Value, post_transform: str) -> Value:
    if post_transform == "SOFTMAX":
        return arrays.along("softmax", scores, [1])
    forms = {"NONE": "{}", "LOGISTIC": "sigmoid({})", "PROBIT": "1.4142135623730951 * erfinv(2 * {} - 1)"}
    return formula(chosen(forms, post_transform, "transform"), scores)


def classified(scores: Value, labels: Sequence[int], post_transform: str) -> list[Value]:
    best = reduced("argmax", scores, [1])
    return [take(scores.builder.constant(labels), best, 0) if labels else best, transformed(scores, post_transform)]


def linear(x: Value, coefficients: Floats, intercepts: Floats) -> Value:
    x = table_of(x)
    w = weight(x, "coefficients", np.reshape(coefficients, (-1, whole(x.shape[1]))))
    scores = arrays.contracted([x, w], ["nk", "ck"], "nc")
    return formula("{} + {}", scores, weight(x, "intercepts", intercepts)) if intercepts else scores


@operator("LinearRegressor")
def linear_regressor(
    _: Node, x: Value, *, coefficients: Floats, post_transform: str, targets: int, intercepts: Floats = ()
) -> Value:
    return transformed(linear(x, coefficients, intercepts), post_transform)


@operator("LinearClassifier")
def linear_classifier(_: Node, x: Value, *, coefficients: Floats, post_transform: str, **rest: Any) -> list[Value]:
    scores = linear(x, coefficients, rest.get("intercepts", ()))
    if scores.shape[1] == 1:
        scores = arrays.concatenate([formula("-{}", scores), scores], 1)
    return classified(scores, rest.get("classlabels_ints", ()), post_transform)


@operator("SVMRegressor")
def support_vectors(_: Node, x: Value, *, coefficients: Floats, rho: Floats, post_transform: str, **rest: Any) -> Value:
    if rest["n_supports"]:
        x = table_of(x)
        vectors = weight(x, "support_vectors", np.reshape(rest["support_vectors"], (rest["n_supports"], -1)))
        inner = arrays.contracted([x, vectors], ["nk", "vk"], "nv")
        if rest["kernel_type"] == "RBF":
            inner = reduced("sum", formula("({} - {})**2", arrays.unsqueeze(x, 1), vectors), [2])
        x = formula(chosen(KERNELS, rest["kernel_type"], "kernel"), inner, *map(float, rest["kernel_params"]))
    scores = linear(x, coefficients, rho)
    return transformed(formula("where({} > 0, 1.0, -1.0)", scores) if rest["one_class"] else scores, post_transform)


def leaves(x: Value, prefix: str, columns: int, settings: dict[str, Any]) -> Value:
    """What each tree gives for each row. All trees descend together, and a leaf leads to itself."""

    def field(name: str) -> Any:
        return settings.get(f"{name}_as_tensor", settings.get(name, ()))

    def places(trees: Sequence[int], ids: Sequence[int]) -> Any:
        return np.array([position[pair] for pair in zip(trees, ids, strict=True)])

    def table(name: str, elements: Any, dtype: str | None = None) -> Value:
        return x.builder.constant(elements, dtype, name)

    trees, ids, modes = field("nodes_treeids"), field("nodes_nodeids"), np.array(field("nodes_modes"))
    position = {pair: k for k, pair in enumerate(zip(trees, ids, strict=True))}
    yes, no = (places(trees, np.where(modes == "LEAF", ids, field(f"nodes_{s}nodeids"))) for s in ("true", "false"))
    mode, *others = set(modes[modes != "LEAF"].tolist()) or ["BRANCH_LEQ"]
    if others:
        raise UnsupportedError("with several kinds of branch")
    values = np.zeros((len(ids), columns))
    owners = places(field(f"{prefix}_treeids"), field(f"{prefix}_nodeids"))
    np.add.at(values, (owners, field(f"{prefix}_ids")), field(f"{prefix}_weights"))
    reached = roots = np.sort(np.unique(trees, return_index=True)[1])
    depth = 0
    while (reached := reached[modes[reached] != "LEAF"]).size:
        x.builder.spend()
        reached, depth = np.union1d(yes[reached], no[reached]), depth + 1
    features, thresholds = (
        table("features", field("nodes_featureids")),
        table("thresholds", field("nodes_values"), x.dtype),
    )
    if_missing = table("if_missing", field("nodes_missing_value_tracks_true") or [0] * len(ids), "bool")
    sides = table("if_true", yes), table("if_false", no)
    test = f"{{0}} {chosen(COMPARISONS, mode.removeprefix('BRANCH_'), 'branch')} {{1}} or isnan({{0}}) and {{2}}"

    def step(_: Value, states: Values) -> Step:
        feature, threshold, missing, *following = (
            take(each, states[0], 0) for each in (features, thresholds, if_missing, *sides)
        )
        return Step([arrays.where(formula(test, take_along(x, feature, 1), threshold, missing), *following)])

    (ends,) = loop(x.builder, depth, [arrays.broadcast(table("roots", roots), [x.shape[0], len(roots)])], step)
    return take(weight(x, "leaves", values), ends, 0)


def with_base(scores: Value, settings: dict[str, Any]) -> Value:
    base = settings.get("base_values_as_tensor", settings.get("base_values", ()))
    return formula("{} + {}", scores, weight(scores, "base_values", base[: scores.shape[1]])) if len(base) else scores


@operator("TreeEnsembleRegressor")
def tree_regressor(_: Node, x: Value, *, n_targets: int, post_transform: str, **settings: Any) -> Value:
    name = chosen({"SUM": "sum", "AVERAGE": "mean"}, settings["aggregate_function"], "aggregate")
    scores = reduced(name, leaves(table_of(x), "target", n_targets, settings), [1])
    return transformed(with_base(scores, settings), post_transform)


@operator("TreeEnsembleClassifier")
def tree_classifier(_: Node, x: Value, *, post_transform: str, **settings: Any) -> list[Value]:
    labels = settings.get("classlabels_int64s", ())
    classes = len(labels or settings["classlabels_strings"])
    is_binary = classes == 2 and len(set(settings["class_ids"])) == 1  # so that the trees score the second class alone
    if is_binary:
        settings["class_ids"] = [0] * len(settings["class_ids"])
    scores = with_base(reduced("sum", leaves(table_of(x), "class", classes - is_binary, settings), [1]), settings)
    if is_binary:
        is_share = post_transform == "NONE" and min(settings.get("class_weights", [-1])) >= 0
        scores = arrays.concatenate([formula("1 - {}" if is_share else "-{}", scores), scores], 1)
    return classified(scores, labels, post_transform)


@operator("Normalizer")
def normaliser(_: Node, x: Value, *, norm: str) -> Value:
    x = floats(x)
    before, name, after = chosen(
        {"MAX": ("abs({})", "max", "{}"), "L1": ("abs({})", "sum", "{}"), "L2": ("{}**2", "sum", "sqrt({})")},
        norm,
        "norm",
    )
    size = formula(after, reduced(name, formula(before, x), [x.rank - 1], keepdims=True))
    return formula("where({1} == 0, {0}, {0} / {1})", x, size)


@operator("Imputer")
def imputer(node: Node, x: Value, **settings: Any) -> Value:
    kind = "float" if x.is_float else "int64"
    missing = node.builder.constant(settings[f"replaced_value_{kind}"], x.dtype)
    fill = node.builder.constant(settings[f"imputed_value_{kind}s"], x.dtype)
    return formula("where({0} == {1} or isnan({0}) and isnan({1}), {2}, {0})", x, missing, fill)


@operator("ArrayFeatureExtractor")
def columns(_: Node, x: Value, positions: Value) -> Value:
    x = arrays.unsqueeze(x, 0) if x.rank == 1 else x
    return take(x, arrays.flatten(positions), x.rank - 1)


@operator("OneHotEncoder")
def encoder(node: Node, x: Value, *, cats_int64s: Sequence[int], zeros: int) -> Value:
    codes = arrays.unsqueeze(cast(x, "int64"), x.rank)
    return cast(formula("{} == {}", codes, node.builder.constant(cats_int64s), dtype="bool"), "float32")


OPERATORS.update(
    Binarizer=lambda _, x, *, threshold: cast(formula("{} > {}", x, threshold, dtype="bool"), x.dtype),
    FeatureVectorizer=lambda _, *parts, inputdimensions=(): arrays.concatenate([*map(table_of, parts)], 1),
    Scaler=lambda _, x, *, offset=(0,), scale=(1,): formula(
        "({} - {}) * {}", floats(x), weight(floats(x), "offset", offset), weight(floats(x), "scale", scale)
    ),
    ZipMap=lambda _, x, *, classlabels_int64s=(), classlabels_strings=(): x,
)
