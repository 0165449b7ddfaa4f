"""Trains a small convolutional classifier on scikit-learn's handwritten digits."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from support import PIPELINES, arguments

import gradpipe

FILTERS, EPOCHS, BATCHES = 16, 30, 20
LEARNING_RATE, MOMENTUM = 0.05, 0.9


def train(pipeline, images, labels):
    random = np.random.default_rng(0)
    parameters = {
        "filters": random.normal(0, 0.4, (3, 3, FILTERS)),
        "offsets": np.zeros(FILTERS),
        "weights": random.normal(0, 0.05, (10, 4, 4, FILTERS)),
        "biases": np.zeros(10),
    }
    velocity = dict.fromkeys(parameters, 0)
    for epoch in range(1, EPOCHS + 1):
        losses = []
        for batch in np.array_split(random.permutation(len(images)), BATCHES):
            result = pipeline.gradient({"images": images[batch], "labels": labels[batch], **parameters})
            losses.append(result.outputs["loss"])
            for name, gradient in result.gradients.items():
                velocity[name] = MOMENTUM * velocity[name] - LEARNING_RATE * gradient
                parameters[name] += velocity[name]
        if epoch % 5 == 0:
            print(f"epoch {epoch:2}: loss {np.mean(losses):.4f}")
    return parameters


def draw(images, labels, guesses, path):
    """The mistakes come first, in red."""
    figure, axes = plt.subplots(2, 12, figsize=(9, 2), layout="constrained")
    for panel, n in zip(axes.flat, np.argsort(guesses == labels, stable=True), strict=False):
        panel.imshow(images[n], cmap="gray_r")
        panel.set_title(guesses[n], color="black" if guesses[n] == labels[n] else "red")
        panel.set_axis_off()
    figure.savefig(path)


def main():
    out = arguments(__doc__).out
    digits = load_digits()
    images, test_images, labels, test_labels = train_test_split(digits.images / 16, digits.target, random_state=0)
    pipeline = gradpipe.compile(PIPELINES / "digits.json")
    parameters = train(pipeline, images, labels)
    guesses = pipeline.forward({"images": test_images, "labels": test_labels, **parameters}).outputs["guesses"]
    print(f"accuracy on {len(guesses)} unseen digits: {np.mean(guesses == test_labels):.1%}")
    draw(test_images, test_labels, guesses, out / "digits.png")
    print("wrote", out / "digits.png")


if __name__ == "__main__":
    main()
