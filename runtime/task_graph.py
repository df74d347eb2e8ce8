"""A loaded model, whose steps start as soon as those that they depend on have finished."""

import asyncio
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from typing import Any

from ..backend.loadable import Loadable
from ..dialects.arithmetic import Array
from ..dialects.manifest import HostStep, Manifest
from ..errors import Error
from ..samples import Tensors
from ..simulator.host import run_host_step
from ..simulator.steps import from_results, to_arguments
from .device import Device
from .pipeline import Pipeline
from .stream import Carried, Stored, kept_count


def dependences(manifest: Manifest) -> dict[int, set[int]]:
    """For each step, those that make its inputs."""
    maker: dict[str, int] = {}
    graph: dict[int, set[int]] = {}
    for index, step in enumerate(manifest.steps):
        inputs, outputs = (
            [tensor if isinstance(tensor, str) else tensor.tensor.name for tensor in side]
            for side in (step.inputs, step.outputs)
        )
        graph[index] = {maker[name] for name in inputs if name in maker}
        maker |= dict.fromkeys(outputs, index)
    return graph


class TaskGraph:
    """Lives on the device's event loop."""

    def __init__(self, loadable: Loadable, device: Device[Any], pipeline: Pipeline) -> None:
        self._manifest, self._device, self._pipeline = loadable.manifest, device, pipeline
        self._dependences = dependences(loadable.manifest)
        self._programs = {program.header.name: program for program in loadable.programs}
        self._closed, self._runs, self._idle = False, 0, asyncio.Event()
        self._carried, self._turn = Carried(loadable.manifest.first_states()), asyncio.Lock()
        self._loaded: dict[str, object] = {}
        try:
            for name, program in self._programs.items():
                self._loaded[name] = device.load(program)
        except Error:
            self._unload()
            raise

    async def close(self) -> None:
        while self._runs:
            await self._idle.wait()
        self._closed = True
        self._unload()

    async def run(self, passes: Iterable[Mapping[str, Array]]) -> list[Tensors]:
        """The model's outputs for the inputs of each pass."""
        if self._closed:
            raise Error("the session is closed; make a new one")
        self._runs += 1
        self._idle.clear()
        try:
            if self._manifest.states:
                return await self._continue_stream(passes)
            return await self._run_steps([dict(inputs) for inputs in passes], {})
        finally:
            self._runs -= 1
            if not self._runs:
                self._idle.set()

    async def reset(self) -> None:
        async with self._turn:
            self._carried = Carried(self._manifest.first_states())

    async def _continue_stream(self, passes: Iterable[Mapping[str, Array]]) -> list[Tensors]:
        """Requests take their turns in order. One that fails leaves the states as they were."""
        results: list[Tensors] = []
        async with self._turn:
            carried = self._carried
            for inputs in passes:
                stored = dict(carried.stored)
                results += await self._run_steps([{**carried.states, **inputs}], stored)
                carried = Carried(self._manifest.states_after(results[-1]), stored)
            self._carried = carried
        return results

    def _unload(self) -> None:
        while self._loaded:
            self._device.unload(self._loaded.popitem()[1])

    async def _run_steps(self, known: list[Tensors], stored: Stored) -> list[Tensors]:
        counts = TopologicalSorter(self._dependences)
        counts.prepare()
        running: dict[asyncio.Task[None], int] = {}
        while counts.is_active():
            running |= {
                asyncio.create_task(self._step(i, known, stored)): i for i in counts.get_ready()
            }
            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in [task for task in running if task.done()]:
                if error := task.exception():
                    # The other steps hold buffers, which the device may still be writing.
                    await asyncio.gather(*running, return_exceptions=True)
                    raise error
                counts.done(running.pop(task))
        names = [output.name for output in self._manifest.outputs]
        return [{name: tensors[name] for name in names} for tensors in known]

    async def _step(self, index: int, known: list[Tensors], stored: Stored) -> None:
        step = self._manifest.steps[index]
        if isinstance(step, HostStep):
            results = [run_host_step(step, tensors) for tensors in known]
        else:
            program = self._programs[step.segment]
            forms = [(placement.shape, placement.dtype) for placement in program.header.inputs]
            kept = kept_count(self._manifest, step, program.header)
            held = stored.get(step.segment, ())
            outputs = await self._pipeline.run(
                self._loaded[step.segment],
                max(1, len(program.cores)),
                lambda: [*held, *to_arguments(step, forms, known)[len(held) :]],
                kept,
            )
            stored[step.segment] = outputs[:kept]
            results = from_results(step, outputs, len(known))
        for tensors, made in zip(known, results, strict=True):
            tensors |= made
