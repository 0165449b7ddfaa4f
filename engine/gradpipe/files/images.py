"""PNG, TIFF and JPEG images, as their stored values: rows, columns, and channels if there are several."""

import io
from collections.abc import Callable
from typing import IO

import numpy as np
from PIL import Image, ImageSequence, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from gradpipe.errors import Error
from gradpipe.files.reading import Reading

# Not `Image.open`, whose own limit on pixels would stand in the way of the setting.
OPENERS: dict[str, Callable[[IO[bytes]], Image.Image]] = {
    "png": PngImagePlugin.PngImageFile,
    "tiff": TiffImagePlugin.TiffImageFile,
    "jpeg": JpegImagePlugin.JpegImageFile,
}
PNG_DEPTH_OFFSET = 24


def read(file: IO[bytes], format: str, reading: Reading) -> np.ndarray:
    """The pages of a TIFF file that has several make a first axis."""
    start, pixels = file.read(PNG_DEPTH_OFFSET + 1), 0
    pages: list[np.ndarray] = []
    file.seek(0)
    image = OPENERS[format](file)
    for page in ImageSequence.Iterator(image) if format == "tiff" else [image]:
        if (pixels := pixels + page.width * page.height) > reading.max_pixels:
            size = f"{page.width} by {page.height} pixels (GRADPIPE_MAX_IMAGE_PIXELS is {reading.max_pixels})"
            raise Error(
                "too_large",
                f"The image has {f'{len(pages) + 1} pages of ' * bool(pages)}{size}. Crop it, or save it as .npy.",
            )
        tags = getattr(page, "tag_v2", {TiffImagePlugin.BITSPERSAMPLE: (start[-1] if format == "png" else 8,)})
        pages.append(_stored_values(page, max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))))
    return np.stack(pages) if pages[1:] else pages[0]


def _stored_values(image: Image.Image, bits: int) -> np.ndarray:
    if bits > 8 and len(image.getbands()) > 1:  # Pillow would drop the low bytes.
        raise Error("invalid_request", "Only a grey image may have 16 bits a channel. Save the image as .npy.")
    if image.mode == "P":
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    if bits < 8:  # Pillow stretches these to 255.
        return np.asarray(image.convert("L").point(lambda value: value >> (8 - bits)))
    return np.asarray(image)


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
