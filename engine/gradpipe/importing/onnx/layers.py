"""The layers of networks: convolutions, pools, normalisations and recurrences."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gradpipe.importing import arrays
from gradpipe.importing.arrays import cast, formula, reduced, reshape, row, transpose
from gradpipe.importing.control import Step, Values, loop
from gradpipe.importing.extents import Extent, Shape, most, product, rounded_up
from gradpipe.importing.indexing import Index, integer, scattered, take
from gradpipe.importing.onnx.elementwise import saturated
from gradpipe.importing.onnx.reductions import centred
from gradpipe.importing.onnx.table import Node, axis_of, chosen, numbers, operator, taking
from gradpipe.importing.values import UnsupportedError, Value
from gradpipe.importing.windows import Window, convolution, first_positions, pooled

WINDOW = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "ceil_mode")
ACTIVATIONS = {"sigmoid": "sigmoid({})", "tanh": "tanh({})", "relu": "relu({})"}


def windows_of(
    extents: Shape,
    kernel_shape: Sequence[Extent],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    rank, windows = len(extents), []
    if min([*strides, *dilations], default=1) < 1:
        raise ValueError("strides and dilations must be positive")
    settings: tuple[Any, ...] = (
        kernel_shape,
        strides or [1] * rank,
        pads[:rank] or [0] * rank,
        pads[rank:] or [0] * rank,
    )
    for extent, *setting in zip(extents, *settings, dilations or [1] * rank, strict=True):
        window = replace(Window(*setting), rounds_up=bool(ceil_mode))
        if auto_pad.startswith("SAME"):
            total = most((rounded_up(extent, window.stride) - 1) * window.stride + window.span - extent, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            window = replace(window, before=before, after=total - before, rounds_up=False)
        windows.append(window)
    return windows


def per_channel(setting: Value, x: Value) -> Value:
    return reshape(setting, [*setting.shape, *[1] * (x.rank - 1 - setting.rank)]) if setting.rank else setting


@operator("Conv")
@taking("group", *WINDOW)
def conv(_: Node, x: Value, w: Value, b: Value | None = None, *, group: int, **window: Any) -> Value:
    if isinstance(gap := x.shape[1] - w.shape[1] * group, int) and gap:
        raise ValueError(f"the image has {x.shape[1]} channels, and the kernel takes {w.shape[1] * group}")
    window["kernel_shape"] = w.shape[2:]
    return convolution(x, w, windows_of(x.shape[2:], **window), group, b)


@operator("ConvInteger")
@taking("group", *WINDOW)
def integer_conv(node: Node, x: Value, w: Value, x_zero: Any = None, w_zero: Any = None, **settings: Any) -> Value:
    return cast(conv(node, centred(x, x_zero, -1), centred(w, w_zero, -w.rank), **settings), "int32")


@operator("QLinearConv")
@taking("group", *WINDOW)
def quantised_conv(node: Node, *operands: Value, **settings: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    total = conv(node, centred(x, x_zero, -1), centred(w, w_zero, -w.rank), *bias, **settings)
    return saturated(formula("{} * ({} * {} / {})", total, x_scale, per_channel(w_scale, x), scale), zero)


@operator("ConvTranspose")
@taking("group", "output_padding", "output_shape", *WINDOW)
def transposed_conv(_: Node, x: Value, w: Value, b: Value | None = None, *, group: int, **settings: Any) -> Value:
    extents, auto_pad, windows = x.shape[2:], settings.pop("auto_pad"), []
    extras, wanted = settings.pop("output_padding", [0] * len(extents)), settings.pop("output_shape", [])
    settings["kernel_shape"] = w.shape[2:]
    for axis, window in enumerate(windows_of(extents, **settings)):
        before, after = window.before, window.after
        if wanted or auto_pad.startswith("SAME"):
            length = wanted[axis - len(extents)] if wanted else extents[axis] * window.stride
            total = window.stride * (extents[axis] - 1) + extras[axis] + window.span - length
            before = most(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        pads = window.span - 1 - before, window.span - 1 - after + extras[axis]
        windows.append(Window(window.length, 1, *pads, window.dilation, spacing=window.stride))
    grouped = arrays.moved(reshape(w, [group, w.shape[0] // group, *w.shape[1:]]), 1, 2)
    kernel = reshape(grouped, [group * w.shape[1], w.shape[0] // group, *w.shape[2:]])
    return convolution(x, arrays.flip(kernel, range(2, w.rank)), windows, group, b)


def pool_windows(x: Value, settings: dict[str, Any]) -> list[Window]:
    return [Window(), Window(), *windows_of(x.shape[2:], **settings)]


@operator("MaxPool")
@taking("storage_order", *WINDOW)
def max_pool(_: Node, x: Value, *, storage_order: int = 0, **settings: Any) -> list[Value]:
    windows = pool_windows(x, settings)
    largest = pooled("max", x, windows)
    strides = [product(x.shape[2:k] if storage_order and k > 1 else x.shape[k + 1 :]) for k in range(x.rank)]
    return [largest, first_positions(x, largest, windows, strides)]


@operator("AveragePool")
@taking("count_include_pad", *WINDOW)
def average_pool(node: Node, x: Value, *, count_include_pad: int = 0, **settings: Any) -> Value:
    windows = pool_windows(x, settings)
    extents, counted = x.shape[2:], windows[2:]
    if count_include_pad and any(window.rounds_up and window.dilation > 1 for window in windows):
        raise UnsupportedError("with dilations, ceil_mode and count_include_pad, on which runtimes disagree,")
    if count_include_pad:  # but not what overhangs the padding
        extents = tuple(extent + w.before + w.after for extent, w in zip(extents, counted, strict=True))
        counted = [replace(w, before=0, after=0) for w in counted]
    total = pooled("sum", x, windows)
    if not any(window.overhangs for window in counted):
        return formula("{} / {}", total, product(window.length for window in counted))
    counts = pooled("sum", node.builder.filled(1, x.dtype, extents), counted, shape=total.shape[2:])
    return formula("{} / {}", total, counts)


@operator("LpPool")
@taking("p", *WINDOW)
def power_pool(_: Node, x: Value, *, p: int, **settings: Any) -> Value:
    return formula("{} ** {}", pooled("sum", formula("abs({}) ** {}", x, p), pool_windows(x, settings)), 1 / p)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Value) -> Value:
    return reduced("max" if "Max" in node.kind else "mean", x, range(2, x.rank), keepdims=True)


@operator("GlobalLpPool")
def global_power_pool(_: Node, x: Value, *, p: int) -> Value:
    return formula("{} ** {}", reduced("sum", formula("abs({}) ** {}", x, p), range(2, x.rank), keepdims=True), 1 / p)


@operator("MaxUnpool")
@taking(*WINDOW)
def unpool(node: Node, x: Value, indices: Value, shape: Value | None = None, **settings: Any) -> Value:
    pairs = zip(x.shape, pool_windows(x, settings), strict=True)
    own = [(n - 1) * window.stride + window.span - window.before - window.after for n, window in pairs]
    extents = node.shape(shape) if shape else own
    zeros = node.builder.filled(0, x.dtype, [product(extents)])
    return reshape(scattered(zeros, x, lambda point: ([integer(indices, point)], []), "set"), extents)


@operator("Col2Im")
@taking(*WINDOW)
def fold(node: Node, x: Value, image_shape: Value, block_shape: Value, **settings: Any) -> Value:
    extents, block = tuple(numbers(image_shape)), numbers(block_shape)
    windows, channels = windows_of(extents, block, **settings), x.shape[1] // product(block)
    columns = reshape(x, [x.shape[0], channels, *block, *map(Window.count, windows, extents)])

    def target(point: Index) -> tuple[Index, list[str]]:
        reads = [*map(Window.read, windows, point[2 + len(block) :], point[2:], extents)]
        return [*point[:2], *(position for position, _ in reads)], [test for _, tests in reads for test in tests]

    return scattered(node.builder.filled(0, x.dtype, [x.shape[0], channels, *extents]), columns, target, "sum")


# Normalisations


def standardised(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value, Value]:
    """With the mean, the variance, and the factor that was applied."""
    mean = reduced("mean", x, axes, keepdims=True)
    deviation = formula("{} - {}", x, mean)
    variance = reduced("mean", formula("{}**2", deviation), axes, keepdims=True)
    factor = formula("1 / sqrt({} + {})", variance, epsilon)
    return formula("{} * {}", deviation, factor), mean, variance, factor


@operator("BatchNormalization")
def batch_norm(node: Node, x: Value, *operands: Value, epsilon: float, momentum: float, training_mode: int = 0) -> Any:
    scale, bias, *statistics = operands
    for statistic in statistics:
        node.builder.inputs.get(statistic, {})["differentiable"] = False
    if not training_mode:
        factor = node.builder.named(formula("{} / sqrt({} + {})", scale, statistics[1], epsilon))
        return formula("({} - {}) * {} + {}", x, *(per_channel(each, x) for each in (statistics[0], factor, bias)))
    y, *found, _ = standardised(x, [0, *range(2, x.rank)], epsilon)
    pairs = zip(statistics, found, strict=True)
    running = [formula("lerp({}, {}, {})", reshape(new, old.shape), old, momentum) for old, new in pairs]
    return [formula("{} * {} + {}", y, per_channel(scale, x), per_channel(bias, x)), *running]


@operator("InstanceNormalization")
def instance_norm(_: Node, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    y, *_rest = standardised(x, range(2, x.rank), epsilon)
    return formula("{} * {} + {}", y, per_channel(scale, x), per_channel(bias, x))


@operator("GroupNormalization")
def group_norm(_: Node, x: Value, *affine: Value, epsilon: float, num_groups: int, stash_type: int = 1) -> Value:
    groups = reshape(x, [x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]])
    y, *_rest = standardised(groups, range(2, groups.rank), epsilon)
    y = y if affine[0].shape[0] == num_groups else reshape(y, x.shape)  # operator set 18 scales each group
    return reshape(formula("{} * {} + {}", y, *(per_channel(each, y) for each in affine)), x.shape)


@operator("LayerNormalization")
def layer_norm(_: Node, x: Value, *affine: Value, axis: int, epsilon: float, stash_type: int) -> list[Value]:
    y, mean, _variance, factor = standardised(x, range(axis_of(axis, x.rank), x.rank), epsilon)
    return [formula("{} * {} + {}" if affine[1:] else "{} * {}", y, *affine), mean, factor]


@operator("RMSNormalization")
def rms_norm(_: Node, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    squares = reduced("mean", formula("{}**2", x), range(axis_of(axis, x.rank), x.rank), keepdims=True)
    return formula("{} / sqrt({} + {}) * {}", x, squares, epsilon, scale)


@operator("LRN")
def local_response_norm(_: Node, x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    windows = [Window(size, 1, (size - 1) // 2, size // 2) if axis == 1 else Window() for axis in range(x.rank)]
    return formula(
        "{} / ({} + {} * {}) ** {}", x, bias, alpha / size, pooled("sum", formula("{}**2", x), windows), beta
    )


# Recurrences

Activation = Callable[[Value], Value]


class Cell:
    """One direction of a recurrent layer. Its methods take the gates' terms from the input, and then the states."""

    def __init__(
        self, r: Value, bias: Value, peepholes: Value | None, acts: list[Activation], resets_late: int
    ) -> None:
        self.r, self.bias, self.peepholes, self.acts, self.resets_late = r, bias, peepholes, acts, resets_late
        self.width = r.shape[1]

    def gates(self, x: Value, count: int) -> list[Value]:
        return arrays.split(x, x.rank - 1, [self.width] * count)

    def recurrent(self, h: Value, first: int, count: int) -> Value:
        r, bias = (arrays.part(each, 0, first * self.width, count * self.width) for each in (self.r, self.bias))
        return plus(arrays.contracted([h, r], ["nk", "gk"], "ng"), bias)

    def rnn(self, x: Value, h: Value) -> Values:
        return [self.acts[0](plus(x, self.recurrent(h, 0, 1)))]

    def gru(self, x: Value, h: Value) -> Values:
        *terms, candidate = self.gates(x, 3)
        own = self.gates(self.recurrent(h, 0, 2 + self.resets_late), 2 + self.resets_late)
        kept, reset = map(self.acts[0], map(plus, terms, own))
        past = times(reset, own[2]) if self.resets_late else self.recurrent(times(reset, h), 2, 1)
        return [formula("(1 - {0}) * {1} + {0} * {2}", kept, self.acts[1](plus(candidate, past)), h)]

    def lstm(self, x: Value, h: Value, c: Value) -> Values:
        def gate(k: int, cell: Value) -> Value:
            return self.acts[0](
                plus(terms[k], times(self.gates(self.peepholes, 3)[k], cell)) if self.peepholes else terms[k]
            )

        terms = self.gates(plus(x, self.recurrent(h, 0, 4)), 4)
        c = plus(times(gate(2, c), c), times(gate(0, c), self.acts[1](terms[3])))
        return [times(gate(1, c), self.acts[2](c)), c]


def plus(a: Value, b: Value) -> Value:
    return formula("{} + {}", a, b)


def times(a: Value, b: Value) -> Value:
    return formula("{} * {}", a, b)


@operator("RNN", "GRU", "LSTM")
@taking("activations", "clip", "direction", "hidden_size", "layout", "linear_before_reset")
def recurrence(node: Node, x: Value, w: Value, r: Value, *rest: Any, **settings: Any) -> list[Value]:
    builder, is_lstm, layout = node.builder, node.kind == "LSTM", settings.get("layout")
    biases, lengths, h, c, peepholes = [*rest, *[None] * 5][:5]
    x, gates = transpose(x, (1, 0, 2)) if layout else x, w.shape[1]
    zeros = builder.filled(0, x.dtype, [w.shape[0], x.shape[1], r.shape[2]])
    starts = [zeros if s is None else transpose(s, (1, 0, 2)) if layout else s for s in (h, c)[: 1 + is_lstm]]
    usual = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}[node.kind]
    templates = [chosen(ACTIVATIONS, name.lower(), "activation") for name in settings.get("activations", usual * 2)]
    if limit := float(settings.get("clip", 0)):
        templates = [template.format(f"clamp({{}}, {-limit}, {limit})") for template in templates]

    def direction(d: int, is_reversed: bool) -> list[Value]:
        bias = row(biases, d) if biases else builder.filled(0, x.dtype, [2 * gates])
        acts: list[Any] = [lambda v, t=t: formula(t, v) for t in templates[d * len(usual) :]]
        own, late = peepholes and row(peepholes, d), int(bool(settings.get("linear_before_reset")))
        cell = getattr(Cell(row(r, d), arrays.part(bias, 0, gates, gates), own, acts, late), node.kind.lower())
        terms = plus(arrays.contracted([x, row(w, d)], ["tnk", "gk"], "tng"), arrays.part(bias, 0, 0, gates))

        def step(counter: Value, states: Values) -> Step:
            t = formula("{last} - {}", counter, last=x.shape[0] - 1) if is_reversed else counter
            following = cell(take(terms, t, 0), *states)
            if not lengths:
                return Step(following, following[:1])
            is_on = formula("{} < {}", t, arrays.unsqueeze(lengths, 1), dtype="bool")
            kept = [arrays.where(is_on, new, old) for new, old in zip(following, states, strict=True)]
            return Step(kept, [arrays.where(is_on, following[0], 0)])

        *ends, history = loop(builder, x.shape[0], [row(start, d) for start in starts], step)
        return [arrays.flip(history, [0]) if is_reversed else history, *ends]

    ways = chosen(
        {"forward": [False], "reverse": [True], "bidirectional": [False, True]}, settings["direction"], "direction"
    )
    histories, *ends = zip(*(direction(d, way) for d, way in enumerate(ways)), strict=True)
    y = arrays.stack(histories, 1)
    return [transpose(y, (2, 0, 1, 3)) if layout else y, *(arrays.stack(each, 1 if layout else 0) for each in ends)]
