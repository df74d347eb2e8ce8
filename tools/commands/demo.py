"""Compile and run a small CNN that reads handwritten digits."""

import argparse
from pathlib import Path

from ...errors import Error
from ...files import read_bytes, write_together
from ..arguments import add_target_arguments, chosen_target

FOLDER = Path(__file__).parents[1] / "digits"
FILES = ("model.onnx", "calib.npz", "test.npz", "labels.npy")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    parser.add_argument(
        "--save", type=Path, metavar="FOLDER", help="also copy the model and its data to FOLDER"
    )


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from ... import Session, compile_model
    from ...dialects.arithmetic import Array
    from ...dialects.host import open_session

    if args.save:
        _save(args.save)
    model = FOLDER / "model.onnx"
    with np.load(FOLDER / "test.npz") as stored:
        feeds, labels = dict(stored), np.load(FOLDER / "labels.npy")
    loadable = compile_model(model, FOLDER / "calib.npz", target=chosen_target(args))
    with Session(loadable) as session:
        (logits,), report = session.run(None, feeds), session.report()
    (reference,) = open_session(read_bytes(model)).run(None, feeds)

    def accuracy(scores: Array) -> str:
        return f"{np.mean(scores.argmax(axis=1) == labels):.1%}"

    target, cycles = loadable.target, report["cycles"]
    microseconds = cycles / target.clock_mhz
    print(f"A CNN of {report['macs']:,} MACs on {target.name}, {len(labels)} handwritten digits")
    print(f"  accuracy, float32 on onnxruntime  {accuracy(reference)}")
    print(f"  accuracy, INT8 on the simulator   {accuracy(logits)}")
    print(f"  simulated cycles a digit          {cycles:,} ({microseconds:.1f} us)")
    print(f"  utilization of the MAC array      {report['mac_utilization']:.1%}")


def _save(folder: Path) -> None:
    contents: dict[str | Path, bytes] = {folder / name: read_bytes(FOLDER / name) for name in FILES}
    for path, data in contents.items():
        if Path(path).exists() and read_bytes(path) != data:
            raise Error(f"{path}: already exists; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    write_together(contents)
