"""What users give as data: arrays, NumPy files, images, and folders of these."""

from .folders import SUFFIXES, would_read
from .loading import Data, Samples, Tensors, load_samples, sample_signatures

__all__ = [
    "SUFFIXES",
    "Data",
    "Samples",
    "Tensors",
    "load_samples",
    "sample_signatures",
    "would_read",
]
