"""Finds devices and host kernels by name. Other packages add theirs through entry points."""

from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from ..errors import Error
from ..targets import Target
from .device import Device, DeviceOptions

DEVICES = "npuc.devices"
HOST_KERNELS = "npuc.host_kernels"

DeviceFactory = Callable[[Target, DeviceOptions], Device[Any]]

_BUILT_IN_DEVICES = {
    "simulator": "npuc.runtime.direct:DirectSimulator",
    "driver": "npuc.runtime.driver:on_device_model",
}


def registered(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=group)}


def load_entry(entry: EntryPoint) -> Any:
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        raise Error(
            f"cannot load {entry.name!r} of {entry.group} from {entry.value}: {error}; "
            "reinstall or remove the package that adds it"
        ) from None


def device_names() -> list[str]:
    return sorted({*_BUILT_IN_DEVICES, *registered(DEVICES)})


def device_factory(name: str) -> DeviceFactory:
    if name in _BUILT_IN_DEVICES:  # saves reading every installed package's metadata
        return load_entry(EntryPoint(name, _BUILT_IN_DEVICES[name], DEVICES))
    if entry := registered(DEVICES).get(name):
        return load_entry(entry)
    raise Error(f"there is no device {name!r}; choose one of {', '.join(device_names())}")
