"""Times `load_tensor` on large CSV files, each in a process of its own, and measures the memory that it adds."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmarks.measuring import print_header, print_row

MEGABYTES = 100
LOAD = """
import json, re, sys, time
from pathlib import Path
from gradpipe.files import load_tensor, read_tensor

def status(key):
    return 1024 * int(re.findall(key + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[0])

read_tensor(b"x,y\\n1,NA", on_warning=len)  # so that the libraries are loaded
before, start = status("VmRSS"), time.process_time()
tensor = load_tensor(sys.argv[1], on_warning=len)
print(json.dumps([time.process_time() - start, (status("VmHWM") - before) / tensor.nbytes]))
"""


def files() -> dict[str, str]:
    values = np.random.default_rng(0).normal(0, 100, (10_000, 10))
    short = "".join(",".join(f"{value:.6g}" for value in row) + "\n" for row in values)
    pieces = {
        "17 digits": "".join(",".join(map(repr, row)) + "\n" for row in values.tolist()),
        "6 digits": short,
        "one column": short.replace(",", "\n"),
        "missing cells": "".join(",".join(f"{x:.6g}" if x > -200 else "NA" for x in row) + "\n" for row in values),
        "decimal commas": short.replace(",", ";").replace(".", ","),
    }
    texts = {name: piece * (MEGABYTES * 10**6 // len(piece)) for name, piece in pieces.items()}
    return texts | {"one row": short.replace("\n", ",") * (16 * 10**6 // len(short))}


def main() -> None:
    print_header("file", "MB", "MB a second of CPU", "peak memory over the tensor's")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, text in files().items():
            path.write_text(text)
            seconds, memory = json.loads(subprocess.check_output([sys.executable, "-c", LOAD, path]))
            print_row(name, len(text) / 1e6, len(text) / 1e6 / seconds, memory)


if __name__ == "__main__":
    main()
