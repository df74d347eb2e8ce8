"""Runs a TFLite file, and holds it against the `nn` interpreter layer by layer."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime

from npuc.compiler.backends import find_backend
from npuc.compiler.driver import finish, quantize_model
from npuc.dialects.arithmetic import DType
from npuc.dialects.module import manifest_of, segments
from npuc.simulator.interpreter import interpret
from npuc.transforms.quantize.graph import results_of


def export(model, calib, **options):
    """The quantized module, and its file."""
    backend = find_backend("tflite")
    module = quantize_model(model, calib, backend=backend, **options)
    return module, finish(module, backend)


def operators(file):
    return [op["op_name"] for op in Interpreter(model_content=file)._get_ops_details()]


def run_litert(file, feeds, **options):
    """By default with XNNPACK. Gives the outputs, and the interpreter."""
    litert = Interpreter(model_content=file, **options)
    litert.allocate_tensors()
    for port in litert.get_input_details():
        litert.set_tensor(port["index"], feeds[port["name"]])
    litert.invoke()
    return {y["name"]: litert.get_tensor(y["index"]) for y in litert.get_output_details()}, litert


def run_micro(file, feeds):
    litert = Interpreter(model_content=file)
    micro = runtime.Interpreter.from_bytes(file, arena_size=1 << 23)
    for index, port in enumerate(litert.get_input_details()):
        micro.set_input(feeds[port["name"]], index)
    micro.invoke()
    return {y["name"]: micro.get_output(k) for k, y in enumerate(litert.get_output_details())}


def steps_apart(module, file, feeds):
    """The most codes by which each layer and output of LiteRT's reference kernels is off.

    Each layer of the interpreter reads LiteRT's values, so that no difference adds up.
    """
    outputs, litert = run_litert(
        file,
        feeds,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    details = {tensor["name"]: tensor for tensor in litert.get_tensor_details()}
    apart, scales, (step,) = {}, {}, manifest_of(module).steps
    ports = dict(zip(results_of(*segments(module)), step.outputs, strict=True))

    def see(op, operands, ours):
        name = op.origin.tensor
        if grid := op.tensor.quantization:
            scales[name] = grid.scale
        if name and name in details and name not in outputs and name not in feeds:
            theirs = litert.get_tensor(details[name]["index"])
        elif grid and (port := ports.get(op.result)):
            real = port.to_device(outputs[name := port.tensor.name], ours.shape, DType.F32)
            theirs = op.tensor.rescale.to_stored(real, DType.I8)
        else:
            return None
        apart[name] = np.abs(theirs.astype(int) - ours).max()
        return theirs

    for name, ours in interpret(module, feeds, see).items():
        assert (ours.shape, ours.dtype) == (outputs[name].shape, outputs[name].dtype)
        step = scales.get(name, max(scales.values(), default=1)) if ours.dtype.kind == "f" else 1
        apart[name] = round(np.abs(outputs[name].astype(float) - ours).max() / step)
    return apart
