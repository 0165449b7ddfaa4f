"""The race as a picture: a bar for gradpipe's speed-up over the fastest peer, and a mark for each peer."""

from pathlib import Path

from benchmarks.race.referee import Score, speed_up
from matplotlib.figure import Figure

WIN, LOSS, INK = "#8fbce6", "#f0a58f", "#22303c"
MARKERS = {"jax": "o", "torch": "x", "torch.compile": "^"}


def draw(results: dict[str, dict[str, Score]], peers: list[str], path: Path) -> None:
    names = sorted(results, key=lambda name: speed_up(results[name]))
    ratios = [speed_up(results[name]) for name in names]
    figure = Figure(figsize=(8, 1.4 + 0.28 * len(names)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{name}  {ratio:.1f}\N{MULTIPLICATION SIGN}" for name, ratio in zip(names, ratios, strict=True)]
    axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=[WIN if ratio >= 1 else LOSS for ratio in ratios])
    for peer in peers:
        times = [results[name][peer].seconds / results[name]["gradpipe"].seconds for name in names]
        axes.plot(times, labels, MARKERS[peer], color=INK, fillstyle="none", markersize=5, label=peer)
    axes.axvline(1, color=INK, linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("A peer's time for value and gradient, divided by gradpipe's. Bars end at the fastest peer.")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.margins(y=0.01)
    figure.legend(loc="outside upper right", ncols=len(peers), frameon=False)
    figure.savefig(path, dpi=150)
