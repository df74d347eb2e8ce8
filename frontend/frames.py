"""Lets a float model take raw uint8 frames, by normalizing them in its input ports."""

from dataclasses import replace

import numpy as np

from ..dialects.manifest import HostStep, ImageFormat, Manifest, NpuStep, Port
from ..errors import Error


def take_raw_frames(manifest: Manifest) -> Manifest:
    """Each float input of rank 4 becomes uint8, in the same layout and channel order."""
    images = {x.name for x in manifest.given_inputs if len(x.shape) == 4 and "float" in x.dtype}
    if not images:
        raise Error("has no float input of rank 4 that could take uint8 frames")
    steps: list[NpuStep | HostStep] = []
    for step in manifest.steps:
        if isinstance(step, NpuStep):
            ports = (_raw(p, manifest.image) if p.tensor.name in images else p for p in step.inputs)
            step = replace(step, inputs=tuple(ports))
        elif images.intersection(step.inputs):
            raise Error("its image goes to a host operation, which cannot take uint8 frames")
        steps.append(step)
    inputs = tuple(replace(x, dtype="uint8") if x.name in images else x for x in manifest.inputs)
    image = ImageFormat(bgr=manifest.image.bgr)
    return replace(manifest, inputs=inputs, steps=tuple(steps), image=image)


def _raw(port: Port, image: ImageFormat) -> Port:
    mean, std = np.broadcast_arrays(image.mean, image.std)
    if image.bgr:  # mean and std are in RGB order, and the frame is in the model's
        mean, std = mean[::-1], std[::-1]
    axes = [axis for axis in (3, 1) if len(mean) in (1, port.tensor.shape[axis])]
    if not axes:
        raise Error(f"the input {port.tensor.name!r} lacks the {len(mean)} channels of --mean")
    return Port(
        replace(port.tensor, dtype="uint8"),
        scale=tuple(map(float, std)),
        offset=tuple(map(float, -mean / std)),
        axis=axes[0],
    )
