"""Ties a calibration to the model that it was made for."""

import hashlib

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...transforms.quantize.graph import kernel_ops


def model_digest(module: ModuleOp) -> str:
    """Tells models apart by their layers and weights, whatever their shapes."""
    layers: list[bytes] = []
    for op in kernel_ops(module):
        match kernel := op.kernel:
            case nn.Conv():
                digest = hashlib.sha256(np.ascontiguousarray(kernel.weights).data)
                digest.update(np.stack(kernel.parameters(len(kernel.weights), DType.F32)).data)
                layers.append(digest.digest())
            case nn.Map():
                layers.append(" ".join(map(str, kernel.body)).encode())
            case nn.Move() | nn.Reshape() | nn.Constant():
                pass
            case _:
                layers.append(op.name.encode())
    return hashlib.sha256(b"".join(sorted(layers))).hexdigest()[:32]
