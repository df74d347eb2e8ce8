"""Show where a compiled model departs from its float original, layer by layer.

Errors are signal-to-noise ratios, so lower is worse. `accumulated` is against the float model.
`own` is what the layer alone adds. `saturated` counts values beyond the layer's INT8 range.
Of an exported model, it shows the error of each output.
"""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import Error
from ...files import write_atomically
from ...progress import track
from ..arguments import (
    REPEATED_DATA,
    add_import_arguments,
    import_options,
    positive,
    require_new_outputs,
)
from ..outputs import npz_bytes
from ..terminal import printable

if TYPE_CHECKING:
    from ...compiler.compare import Comparison, LayerNoise
    from ...compiler.exports import ExportComparison
    from ...dialects.arithmetic import Array
    from ...dialects.manifest import Manifest

BLAMED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.onnx")
    add("loadable", metavar="MODEL.npu", help="or an exported .tflite or .onnx file")
    add("--input", required=True, **REPEATED_DATA)
    add("--labels", metavar="LABELS.npy", help="each sample's class, to give top-1 of both models")
    add("--limit", type=positive, metavar="N", help="use only the first N samples")
    add("--save", metavar="TENSORS.npz", help="write each layer's values in the first pass")
    add_import_arguments(parser, "reading the original of an export; a loadable records these")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from ...compiler.compare import Comparison
    from ...samples import load_samples

    require_new_outputs([args.save], [args.model, args.loadable, *args.input, args.labels])
    manifest, comparison = _open(args)
    samples = load_samples(args.input, manifest)
    labels = _read_labels(args.labels, samples.sample_count) if args.labels else None
    count = min(args.limit or samples.sample_count, samples.sample_count)
    classes: list[list[Array]] = []
    starts = range(0, count, manifest.batch)
    for _, inputs in track(zip(starts, samples, strict=False), "Comparing", len(starts)):
        scores = [outputs[manifest.outputs[0].name] for outputs in comparison.add(inputs)]
        if labels is not None:
            classes.append([_classes(values.reshape(manifest.batch, -1)) for values in scores])
    if args.save:
        write_atomically(args.save, npz_bytes(comparison.first_tensors))
    if isinstance(comparison, Comparison):
        _print(comparison)
    else:
        print(f"The values of {printable(args.loadable)} are from {comparison.export.runner}.")
    for name, distance in comparison.outputs.items():
        print(f"output {printable(name)}: {distance.sqnr_db:.1f} dB")
    if labels is not None:
        theirs, ours = np.concatenate(classes, axis=1)[:, :count]
        right: list[float] = [np.mean(found == labels[:count]) for found in (theirs, ours)]
        print(
            f"top-1 on {count} samples: float {right[0]:.1%}, compiled {right[1]:.1%}; "
            f"they agree on {np.mean(theirs == ours):.1%}"
        )


def _open(args: argparse.Namespace) -> "tuple[Manifest, Comparison | ExportComparison]":
    from ...backend.loadable import Loadable
    from ...compiler.calibration.earlier import on_either_graph
    from ...compiler.compare import Comparison, original_of

    options = import_options(args)
    try:
        loadable = Loadable.load(args.loadable)  # which may have any name
    except Error:
        if Path(args.loadable).suffix.lower() not in (".tflite", ".onnx"):
            raise
        from ...compiler.exports import ExportComparison, open_export

        comparison = ExportComparison(args.model, open_export(args.loadable), options)
        return comparison.manifest, comparison
    if any(options.values()):
        raise Error(f"{args.loadable}: records how its model was read, so drop the flags for that")
    return loadable.manifest, on_either_graph(
        lambda: Comparison(original_of(args.model, loadable), loadable), has_table=True
    )


def _classes(scores: "Array") -> "Array":
    """A model that ends in ArgMax gives the class itself."""
    return scores[:, 0] if scores.shape[1] == 1 and scores.dtype.kind == "i" else scores.argmax(1)


def _read_labels(path: str, count: int) -> "Array":
    import numpy as np

    try:
        labels = np.asarray(np.load(path)).ravel()
    except (OSError, ValueError, EOFError):
        raise Error(f"{path}: cannot read it as a .npy file of labels") from None
    if labels.dtype.kind not in "iuf" or len(labels) != count:
        raise Error(f"{path}: expected one class number for each of the {count} samples")
    return labels


def _nodes(layer: "LayerNoise") -> str:
    return printable(", ".join(layer.nodes) or "no node")


def _print(comparison: "Comparison") -> None:
    print("Most at fault, by their own error:")
    for rank, layer in enumerate(comparison.most_at_fault(BLAMED), 1):
        print(
            f"{rank}. {_nodes(layer)} (tensor {printable(layer.tensor)}): "
            f"{layer.own.sqnr_db:.1f} dB, {layer.saturated / layer.values:.2%} saturated"
        )
    for layer in comparison.most_at_fault(1):
        if flags := " ".join(f"--fp16={shlex.quote(node)}" for node in layer.remedy):
            print(f"To keep the first out of INT8, compile with {printable(flags)}")
    print("\naccumulated       own  saturated  type  nodes -> tensor")
    for layer in comparison.layers:
        print(
            f"{layer.accumulated.sqnr_db:8.1f} dB {layer.own.sqnr_db:6.1f} dB "
            f"{layer.saturated / layer.values:10.3%}  {layer.encoding.dtype:4}  "
            f"{_nodes(layer)} -> {printable(layer.tensor)}"
        )
    print()
