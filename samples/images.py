"""Turns an image file into one sample of a model's input.

The image is turned upright by its EXIF tag and loses its alpha channel. It becomes RGB, or ITU-R
601 grey for a model with one channel, and is stretched bilinearly to the model's size, uncropped.
"""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import Base as Tag

from ..dialects.arithmetic import Array
from ..dialects.manifest import ImageFormat, Signature
from ..errors import Error

UNSIGNED, WHITE_IS_ZERO, PREVIEW = 1, 0, 1  # of TIFF's sample format, photometry and subfile type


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
            # From a path, Pillow maps a TIFF into memory, and then turns some wrongly.
            with path.open("rb") as file, Image.open(file) as stored:
                _seek_only_picture(stored, path)
                image = _in_8_bits(stored, path)
            image = image.convert(mode).resize(size, Image.Resampling.BILINEAR)  # pyright: ignore[reportUnknownMemberType]
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise Error(f"{path}: has over {Image.MAX_IMAGE_PIXELS:,} pixels; shrink it") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError):
        raise Error(f"{path}: damaged, or not an image; mend or remove it") from None
    return np.asarray(image, np.float32)


def _seek_only_picture(image: Image.Image, path: Path) -> None:
    """The previews that cameras and scanners add do not count."""
    if image.format == "TIFF":
        pages = enumerate(ImageSequence.Iterator(image))
        pictures = [k for k, page in pages if not _tags(page).get(Tag.NewSubfileType, 0) & PREVIEW]
        image.seek(pictures[0] if pictures else 0)
        count = len(pictures)
    else:
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count > 1:
        raise Error(f"{path}: has {count} pages or frames; save each as a file of its own")


def _in_8_bits(stored: Image.Image, path: Path) -> Image.Image:
    """The upright image. `convert` would clip deeper grey to 255."""
    tags = _tags(stored)
    bits = tags.get(Tag.BitsPerSample, (16,))[0]
    if stored.mode == "F" or bits > 16 or tags.get(Tag.SampleFormat, (UNSIGNED,))[0] != UNSIGNED:
        raise Error(
            f"{path}: has float, signed or 32-bit pixels, for which no value means white; "
            "save it with 8 or 16 bits, or give the model's input as a .npy file"
        )
    image = ImageOps.exif_transpose(stored)
    if not image.mode.startswith("I"):
        return image
    grey = np.rint(np.asarray(image) * (255 / (2**bits - 1))).astype(np.uint8)
    is_negative = tags.get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO
    return Image.fromarray(255 - grey if is_negative else grey)


def _tags(image: Image.Image) -> Mapping[int, Any]:
    """Only a TIFF has any."""
    return getattr(image, "tag_v2", {})
