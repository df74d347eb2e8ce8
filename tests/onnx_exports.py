"""Exports QDQ models, runs them as a user's onnxruntime does, and holds them against `nn`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from onnx_graphs import reference

from npuc.compiler.backends import find_backend
from npuc.compiler.driver import finish, quantize_model
from npuc.dialects import nn
from npuc.dialects.manifest import NpuStep, Port, Signature
from npuc.dialects.module import manifest_of, segments, set_manifest
from npuc.simulator.interpreter import interpret
from npuc.transforms.onnx import lower
from npuc.transforms.quantize.graph import segment_ops


def export(model, calib=None, precision=None, **options):
    """The quantized module, and its model."""
    backend = find_backend("onnx")
    module = quantize_model(model, calib, precision, backend=backend, **options)
    exported = onnx.ModelProto.FromString(finish(module, backend))
    onnx.checker.check_model(exported, full_check=True)
    return module, exported


def _session(model, saved="", exact=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.optimized_model_filepath = saved
    # Without VNNI, sums of two products would saturate in 16 bits.
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_fused(model, feeds):
    session = _session(model)
    return dict(zip((y.name for y in session.get_outputs()), session.run(None, feeds), strict=True))


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def fused_operators(model):
    """Those that onnxruntime runs."""
    with TemporaryDirectory() as folder:
        _session(model, saved := str(Path(folder, "fused.onnx")), exact=False)
        return operators(onnx.load(saved))


def _with_every_layer_as_output(module):
    module, taps = module.clone(), {}
    manifest = manifest_of(module)
    steps, outputs = list(manifest.steps), list(manifest.outputs)
    places = [k for k, step in enumerate(steps) if isinstance(step, NpuStep)]
    for place, segment in zip(places, segments(module), strict=True):
        ops = [op for op in segment_ops(segment) if op.inputs]
        taps |= {op: f"layer {place}.{k}" for k, op in enumerate(ops)}
        added = [Signature(taps[op], op.tensor.shape, "float32") for op in ops]
        end = segment.get_return_op()
        end.operands = [*end.operands, *(op.result for op in ops)]
        segment.update_function_type()
        steps[place] = replace(steps[place], outputs=(*steps[place].outputs, *map(Port, added)))
        outputs += added
    set_manifest(module, replace(manifest, steps=tuple(steps), outputs=tuple(outputs)))
    return module, taps


def worst_layer(module, feeds, run=reference):
    """How far onnxruntime is from the interpreter, in steps, and at which op.

    Each layer of the interpreter reads onnxruntime's values, so that no difference adds up. The
    step of a float tensor is 1/256 of its largest value.
    """
    module, taps = _with_every_layer_as_output(module)
    theirs, apart = run(lower(module), feeds), [(0, "")]

    def see(op, operands, ours):
        if op in taps:
            tensor = nn.Tensor.of(op.result)
            stored = tensor.rescale.to_stored(theirs[taps[op]], tensor.dtype)
            is_finite = np.isfinite(ours)
            step = (
                1 if tensor.quantization else float(np.abs(ours[is_finite]).max(initial=1e-3)) / 256
            )
            if any(term.name == "math.roundeven" for term in op.walk()):
                return stored  # it may tip, since the export keeps its operand in float32
            differs = stored != ours
            gaps = np.abs(stored[differs].astype(float) - ours[differs])
            apart.append(
                (
                    np.nan_to_num(gaps, nan=np.inf).max(initial=0) / step,
                    f"{op.name} {op.origin.nodes}",
                )
            )
            return stored

    interpret(module, feeds, see)
    return max(apart)
