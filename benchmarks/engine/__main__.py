"""Measures the engine beyond the race, and prints a table for each section. Run it on an idle machine."""

import argparse

from benchmarks.engine import bundle, compiles, costs, transforms

SECTIONS = {
    "tape": costs.tape,
    "growth": costs.growth,
    "call": costs.call,
    "restart": costs.restart,
    "compiles": compiles.compiles,
    "hvp": transforms.hvp,
    "batch": transforms.batch,
    "bundle": bundle.bundle,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(SECTIONS)}")
    sections = parser.parse_args().sections or SECTIONS
    if unknown := [name for name in sections if name not in SECTIONS]:
        parser.error(f"no such section: {', '.join(unknown)}")
    for name in sections:
        print(f"\n{SECTIONS[name].__doc__}")
        SECTIONS[name]()


if __name__ == "__main__":
    main()
