"""Starts the service, blurs a photograph, and recovers it by gradient descent over HTTP."""

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.data import camera
from skimage.metrics import peak_signal_noise_ratio
from support import PIPELINES, arguments
from tqdm import trange

import gradpipe

SIGMA, RADIUS, NOISE = 1.8, 4, 0.004
STEPS, STEP_SIZE = 150, 0.4  # One over the loss's largest curvature: 2 from the misfit, 0.4 from the penalty.


@contextmanager
def service():
    """The URL of a private service, with a store that ends with it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [Path(sysconfig.get_path("scripts"), "gradpipe"), "serve", "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryDirectory() as store:
        settings = {"GRADPIPE_STORE": store, "GRADPIPE_API_KEYS": "", "GRADPIPE_LOG_LEVEL": "warning"}
        with subprocess.Popen(command, env=os.environ | settings) as server:
            try:
                wait_until_ready(server, url)
                yield url
            finally:
                server.terminate()


def wait_until_ready(server, url):
    while server.poll() is None:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/health/ready").is_success:
                return
        time.sleep(0.1)
    sys.exit("The service didn't start.")


def recover(client, photo):
    """Gradient descent with Nesterov's momentum. The photograph is sent once, and the estimate at every step."""
    pipeline = client.compile(PIPELINES / "deblur.json")
    spread = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / SIGMA) ** 2)
    fixed = {"photo": client.upload(photo), "spread": spread / spread.sum()}
    image = ahead = photo
    for step in (progress := trange(STEPS, desc="deblurring")):
        result = pipeline.gradient({"image": ahead, **fixed})
        previous, image = image, np.clip(ahead - STEP_SIZE * result.gradients["image"], 0, 1)
        ahead = image + step / (step + 3) * (image - previous)
        progress.set_postfix(loss=f"{result.outputs['loss']:.3f}", refresh=False)
    return image


def main():
    out = arguments(__doc__).out
    original = (camera() / 255).astype(np.float32)
    noise = np.random.default_rng(0).normal(0, NOISE, original.shape).astype(np.float32)
    photo = gaussian_filter(original, SIGMA, radius=RADIUS) + noise
    with service() as url, gradpipe.Client(url) as client:
        recovered = recover(client, photo)

    figure, axes = plt.subplots(1, 3, figsize=(9, 3.4), layout="constrained")
    for panel, (name, image) in zip(
        axes, {"original": original, "blurred": photo, "recovered": recovered}.items(), strict=True
    ):
        title = name
        if image is not original:
            print(title := f"{name}: PSNR {peak_signal_noise_ratio(original, image):.1f} dB")
        plt.imsave(out / f"{name}.png", image, cmap="gray", vmin=0, vmax=1)
        panel.imshow(image[60:316, 130:386], cmap="gray", vmin=0, vmax=1)
        panel.set_title(title)
        panel.set_axis_off()
    figure.savefig(out / "deblur.png")
    print(f"wrote original.png, blurred.png, recovered.png and deblur.png in {out}")


if __name__ == "__main__":
    main()
