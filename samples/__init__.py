"""What users give as data: arrays, NumPy files, images, and folders of these."""

from .loading import SUFFIXES, Data, Samples, Tensors, load_samples, sample_signatures

__all__ = ["SUFFIXES", "Data", "Samples", "Tensors", "load_samples", "sample_signatures"]
