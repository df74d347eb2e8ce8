"""Turns an image file into one sample of a model's input.

The image is turned upright by its EXIF tag and loses its alpha channel. It becomes RGB, or ITU-R
601 grey for a model with one channel, and is stretched bilinearly to the model's size, uncropped.
"""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..dialects.arithmetic import Array
from ..dialects.manifest import ImageFormat, Signature
from ..errors import Error


def read_image(path: Path, sample: Signature, image_format: ImageFormat) -> Array:
    shape = (*sample.shape, 1) if len(sample.shape) == 3 else sample.shape
    if len(shape) != 4 or shape[0] != 1 or not {shape[1], shape[3]} & {1, 3}:
        raise Error(
            f"{path}: input {sample.name!r} has shape {list(sample.shape)}, which is no grey or "
            "RGB image; give a .npy file"
        )
    channels_last = shape[3] in (1, 3)
    height, width, channels = shape[1:] if channels_last else (*shape[2:], shape[1])
    if channels < max(len(set(image_format.mean)), len(set(image_format.std))):
        raise Error(f"{path}: input {sample.name!r} is grey; give --mean and --std one value each")
    pixels = _pixels(path, "RGB" if channels == 3 else "L", (width, height))
    mean, std = (np.array(v[:channels], np.float32) for v in (image_format.mean, image_format.std))
    values = (pixels.reshape(height, width, channels) - mean) / std
    if image_format.bgr:
        values = values[..., ::-1]
    if (dtype := np.dtype(sample.dtype)).kind in "iu":
        values, bounds = np.rint(values), np.iinfo(dtype)
        if values.min() < bounds.min or values.max() > bounds.max:
            raise Error(
                f"{path}: its pixels do not fit input {sample.name!r}, which is {dtype}; "
                "compile with a --mean and --std that bring them in range, such as --mean 128"
            )
    return values if channels_last else values.transpose(2, 0, 1)


def _pixels(path: Path, mode: str, size: tuple[int, int]) -> Array:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about palette transparency, which is dropped anyway
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path) as stored:
                image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
                image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            image = image.convert(mode).resize(size, Image.Resampling.BILINEAR)  # pyright: ignore[reportUnknownMemberType]
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise Error(f"{path}: has over {Image.MAX_IMAGE_PIXELS:,} pixels; shrink it") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise Error(f"{path}: damaged, or not an image; mend or remove it") from None
    return np.asarray(image, np.float32)
