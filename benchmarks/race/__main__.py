"""Races gradpipe against JAX and PyTorch at computing a value and its gradient. Run it on an idle machine."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.measuring import print_header, print_row
from benchmarks.race import chart
from benchmarks.race.contestants import CONTESTANTS
from benchmarks.race.drafts import DRAFTS, FRESH, STUDIED
from benchmarks.race.referee import race, speed_up
from benchmarks.race.workloads import WORKLOADS

PEERS = [name for name in CONTESTANTS if name != "gradpipe"]
EVERY = WORKLOADS | DRAFTS
SUITES = {"tuned": list(WORKLOADS), "studied": STUDIED, "fresh": FRESH}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(EVERY)}")
    parser.add_argument("--suite", choices=SUITES, default="fresh", help="what to race if no name is given")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the result, as .png or .svg")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in EVERY]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    contestants = ["gradpipe", *options.peers]

    results = {}
    print_header("milliseconds", *contestants, "speed-up over the fastest peer")
    # The cache is cold for each workload, but only the first pays for torch.compile's probing of the C++ compiler.
    with tempfile.TemporaryDirectory() as cache:
        for name in dict.fromkeys(options.names or SUITES[options.suite]):
            scores = results[name] = race(EVERY[name], contestants, Path(cache))
            print_row(name, *(1e3 * score.seconds for score in scores.values()), speed_up(scores))
    print_row("geometric mean", *[""] * len(contestants), statistics.geometric_mean(map(speed_up, results.values())))

    for title, field in ("cold compile and first call, seconds", "compile_seconds"), ("a call's MB", "megabytes"):
        rows = {name: [getattr(score, field) for score in scores.values()] for name, scores in results.items()}
        print_header(title, *contestants)
        for name, row in rows.items():
            print_row(name, *row)
        print_row("median", *map(statistics.median, zip(*rows.values(), strict=True)))

    if options.chart:
        chart.draw(results, options.peers, options.chart)


if __name__ == "__main__":
    main()
