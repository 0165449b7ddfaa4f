"""PNG images, as their stored values: rows, columns, and channels if there are several."""

import io

import numpy as np
from PIL import Image, PngImagePlugin

from gradpipe.errors import Error

SIGNATURE = b"\x89PNG\r\n\x1a\n"
BIT_DEPTH_OFFSET = 24


def read(file: memoryview, max_pixels: int) -> np.ndarray:
    try:
        # Not `Image.open`, whose own limit on pixels would stand in the way of the setting.
        image = PngImagePlugin.PngImageFile(io.BytesIO(file))
        if image.width * image.height > max_pixels:
            size = f"{image.width} by {image.height} pixels (GRADPIPE_MAX_IMAGE_PIXELS is {max_pixels})"
            raise Error("too_large", f"The image has {size}. Crop it, or save it as .npy.")
        if file[BIT_DEPTH_OFFSET] == 16 and image.mode != "I;16":  # Pillow would drop the low bytes.
            raise Error("invalid_request", "Only a grey PNG may have 16 bits a channel. Save the image as .npy.")
        if image.mode == "P":
            return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    except (OSError, SyntaxError, ValueError) as reason:
        raise Error("invalid_request", f"This is not a valid PNG file: {reason!s:.200}.") from None


def write(array: np.ndarray) -> bytes:
    pixels = array[..., 0] if array.shape[2:] == (1,) else array
    if pixels.ndim < 2 or pixels.shape[2:] not in [(), (2,), (3,), (4,)] or not pixels.size:
        needed = "rows, columns and up to 4 channels"
        raise Error("invalid_request", f"A PNG has {needed}, not the shape {list(array.shape)}. Ask for npy.")
    with np.errstate(invalid="ignore"):
        stored = pixels.astype("uint16" if pixels.dtype == "uint16" and pixels.ndim == 2 else "uint8")
    if not np.array_equal(stored, pixels):
        raise Error("invalid_request", "A PNG holds whole numbers from 0 to 255. Scale and round them, or ask for npy.")
    file = io.BytesIO()
    Image.fromarray(stored).save(file, "PNG")
    return file.getvalue()
