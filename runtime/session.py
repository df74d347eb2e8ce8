"""Runs a compiled model, with the calls of an onnxruntime session."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..backend.loadable import Loadable
from ..dialects.arithmetic import Array
from ..dialects.manifest import Signature
from ..dialects.metadata import METADATA, ModelMetadata
from ..errors import Error
from ..progress import track
from ..samples import Data, Tensors, load_samples
from ..simulator.report import report
from ..simulator.report.trace import trace
from .device import DeviceOptions
from .saturation import SaturationWatch
from .scheduler import Runtime

VALUES_PER_REQUEST = 1 << 22  # of inputs; bounds the host memory of a long run
ONNX_TYPES = {"float32": "float", "float64": "double", "object": "string"}


@dataclass(frozen=True)
class TensorInfo:
    """An input or output, as onnxruntime describes it. None is a size that varies."""

    name: str
    shape: list[int | None]
    type: str

    @classmethod
    def of(cls, tensor: Signature) -> Self:
        shape = [None if size < 0 else size for size in tensor.shape]
        return cls(tensor.name, shape, f"tensor({ONNX_TYPES.get(tensor.dtype, tensor.dtype)})")


class Session:
    """A model, loaded on a device. Any thread may call it.

    `device` is a registered name, or the `runtime` of another session, whose device is then
    shared. The options and providers before it are there for onnxruntime's sake, and ignored.
    """

    def __init__(
        self,
        loadable: Loadable | str | os.PathLike[str] | bytes | None = None,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: str | Runtime = "simulator",
        jitter: int | None = None,
        observe: Sequence[str] = (),
        dump_folder: str | os.PathLike[str] | None = None,
        path_or_bytes: Loadable | str | os.PathLike[str] | bytes | None = None,
        waves: str | os.PathLike[str] | None = None,
    ) -> None:
        if loadable is None:
            loadable, path_or_bytes = path_or_bytes, None
        if loadable is None or path_or_bytes is not None:
            raise TypeError("Session takes one model, as `loadable` or as `path_or_bytes`")
        if isinstance(loadable, bytes):
            loadable = Loadable.from_bytes(loadable)
        self.loadable = (
            loadable if isinstance(loadable, Loadable) else Loadable.load(Path(loadable))
        )
        points = (observe,) if isinstance(observe, str) else tuple(observe)
        paths = (Path(path) if path else None for path in (dump_folder, waves))
        options = DeviceOptions(jitter, points, *paths)
        self._owns_runtime = isinstance(device, str)
        if isinstance(device, str):
            device = Runtime.open(device, self.loadable.target, options)
        elif options != DeviceOptions():
            raise Error("a shared runtime's device has its options already; give them to it")
        self.runtime = device
        self._graph = device.load(self.loadable)
        self._warned_of: set[tuple[str, str]] = set()

    def get_inputs(self) -> list[TensorInfo]:
        return [TensorInfo.of(tensor) for tensor in self.loadable.manifest.given_inputs]

    def get_outputs(self) -> list[TensorInfo]:
        return [TensorInfo.of(tensor) for tensor in self.loadable.manifest.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """What the ONNX model said of itself."""
        return ModelMetadata.from_bytes(self.loadable.sections.get(METADATA, b"{}"))

    def get_providers(self) -> list[str]:
        return ["NpucExecutionProvider"]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Data,
        run_options: object = None,
        *,
        progress: bool = False,
    ) -> list[Array]:
        """The named outputs, or all. Samples are concatenated along axis 0, in any number.

        It warns, once, of inputs unlike those of calibration. `progress` shows on a terminal.
        """
        names = self._output_names(output_names)
        samples = load_samples(input_feed, self.loadable.manifest)
        watch = SaturationWatch(self.loadable.manifest)

        def watched() -> Iterator[Tensors]:
            for inputs in samples:
                watch.observe(inputs)
                yield inputs

        def shown(passes: Iterator[Tensors]) -> Iterator[Tensors]:
            return track(passes, "Running", len(samples)) if progress else passes

        if self.loadable.manifest.states:
            outputs = samples.join(self._as_one_request(shown(watched())))
        else:
            outputs = samples.join(list(shown(self._pipelined(watched()))))
        watch.warn(self._warned_of)
        for name in (name for name in names if np.isnan(outputs[name]).any()):
            warnings.warn(f"output {name!r} holds NaN; npuc compare shows where", stacklevel=2)
        return [outputs[name] for name in names]

    def submit(self, output_names: Sequence[str] | None, input_feed: Data) -> Future[list[Array]]:
        """Like `run`, without waiting. The inputs are checked and copied before it returns."""
        names = self._output_names(output_names)
        samples = load_samples(input_feed, self.loadable.manifest)
        copies = ({name: x.copy() for name, x in inputs.items()} for inputs in samples)
        graph, chunks = self._graph, list(self._chunks(copies))
        if self.loadable.manifest.states:  # no other request may come between its passes
            chunks = [[inputs for chunk in chunks for inputs in chunk]]

        async def request() -> list[Array]:
            outputs = samples.join([each for chunk in chunks for each in await graph.run(chunk)])
            return [outputs[name] for name in names]

        return self.runtime.submit(request)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Data,
        callback: Callable[[list[Array], Any, str], object],
        user_data: object,
        run_options: object = None,
    ) -> None:
        """Like `submit`, and then calls `callback(outputs, user_data, "")`, or with a message."""

        def finish(future: Future[list[Array]]) -> None:
            if error := future.exception():
                callback([], user_data, str(error) or repr(error))
            else:
                callback(future.result(), user_data, "")

        self.submit(output_names, input_feed).add_done_callback(finish)

    def reset(self) -> None:
        """Starts another stream: once the pending requests have run, the states are zero again."""
        self.runtime.wait(self.runtime.submit(self._graph.reset))

    def report(self) -> dict[str, Any]:
        """The cycles and traffic of one pass, and under `device` its statistics, if any."""
        device = self.runtime.device
        statistics = device.statistics()
        figures = report(self.loadable, timeline_of=device.timeline)
        return figures | {"device": statistics} if statistics else figures

    def trace(self) -> dict[str, Any]:
        """One pass as Chrome trace events, and all that the device's observation points saw."""
        device = self.runtime.device
        events = trace(self.loadable, timeline_of=device.timeline)
        return events | {"traceEvents": events["traceEvents"] + device.observations()}

    def close(self) -> None:
        """Lets the pending requests finish, then unloads the model."""
        self.runtime.unload(self._graph, close_if_last=self._owns_runtime)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not KeyboardInterrupt:  # closing would wait for the request that is running
            self.close()

    def _output_names(self, wanted: Sequence[str] | None) -> list[str]:
        names = [tensor.name for tensor in self.loadable.manifest.outputs]
        wanted = [wanted] if isinstance(wanted, str) else wanted
        if unknown := [name for name in wanted or () if name not in names]:
            raise Error(
                f"the model has no output {unknown[0]!r}; "
                f"give None, or a list out of {', '.join(map(repr, names))}"
            )
        return list(wanted or names)

    def _chunks(self, passes: Iterator[Tensors]) -> Iterator[list[Tensors]]:
        values = sum(prod(tensor.shape) for tensor in self.loadable.manifest.inputs)
        fitting = 1 << (VALUES_PER_REQUEST // max(values, 1) // 2).bit_length()
        while chunk := list(islice(passes, min(fitting, self.runtime.device.passes_per_job))):
            yield chunk

    def _as_one_request(self, passes: Iterator[Tensors]) -> list[Tensors]:
        """The device's thread reads `passes`, for as long as this one waits."""
        abandoned = threading.Event()

        def while_wanted() -> Iterator[Tensors]:
            for inputs in passes:
                if abandoned.is_set():
                    raise Error("the run was interrupted")
                yield inputs

        try:
            return self.runtime.wait(self.runtime.submit(partial(self._graph.run, while_wanted())))
        finally:
            abandoned.set()

    def _pipelined(self, passes: Iterator[Tensors]) -> Iterator[Tensors]:
        """The outputs of each pass, reading only as far ahead as keeps the pipeline full."""
        device = self.runtime.device
        ahead = deque[Future[list[Tensors]]]()
        try:
            for chunk in self._chunks(passes):
                ahead.append(self.runtime.submit(partial(self._graph.run, chunk)))
                if len(ahead) > device.copy_channels:
                    yield from self.runtime.wait(ahead.popleft())
            while ahead:
                yield from self.runtime.wait(ahead.popleft())
        finally:
            for future in ahead:
                future.cancel()
