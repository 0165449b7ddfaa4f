"""Trains a small network by minibatches, and times an epoch against one gradient of all the data."""

import time

import numpy as np
from benchmarks.measuring import print_header, print_row

import gradpipe

ROWS, FEATURES, HIDDEN, CLASSES, EPOCHS = 32_768, 256, 128, 10, 3
NETWORK = {
    "inputs": [
        {"name": "w1", "shape": ["D", "H"]},
        {"name": "w2", "shape": ["H", "C"]},
        {"name": "x", "shape": ["N", "D"], "differentiable": False},
        {"name": "label", "dtype": "int32", "shape": ["N"]},
    ],
    "estimates": {"N": 1024, "D": FEATURES, "H": HIDDEN, "C": CLASSES},
    "stages": [
        {"name": "z", "expr": "tanh(x @ w1) @ w2"},
        {"name": "loss", "expr": "mean(logsumexp(z[n, c] for c in range(C)) - z[n, label[n]] for n in range(N))"},
    ],
    "outputs": ["loss"],
}


def main() -> None:
    random, network = np.random.default_rng(0), gradpipe.compile(NETWORK, "cpu")
    x = random.normal(size=(ROWS, FEATURES)).astype(np.float32)
    weights = {"w1": random.normal(0, 0.05, (FEATURES, HIDDEN)), "w2": random.normal(0, 0.05, (HIDDEN, CLASSES))}
    inputs = network.bind(weights | {"x": x, "label": (x @ random.normal(size=(FEATURES, CLASSES))).argmax(1)})

    def train(size: int, epochs: int) -> tuple[float, float]:
        started, minibatch = time.perf_counter(), {"inputs": ["x", "label"], "size": size}
        job = network.minimize(
            inputs, method="adam", max_steps=epochs * ROWS // size, minibatch=minibatch, progress=False
        )
        return time.perf_counter() - started, job.loss or 0

    full = min(network.gradient(inputs).seconds for _ in range(5))
    print_header("rows a step", "an epoch over a full gradient", f"loss after {1 + EPOCHS} epochs")
    for size in 128, 512, 2048:
        train(size, 1)
        (short, _), (long, loss) = train(size, 1), train(size, 1 + EPOCHS)
        print_row(size, (long - short) / EPOCHS / full, loss)


if __name__ == "__main__":
    main()
