"""Finds a device by name: one of ours, or one that another package adds."""

from collections.abc import Callable
from importlib.metadata import EntryPoint
from typing import Any

from .. import plugins
from ..errors import Error
from ..targets import Target
from .device import Device, DeviceOptions

DeviceFactory = Callable[[Target, DeviceOptions], Device[Any]]

_BUILT_IN = {
    "simulator": "npuc.runtime.direct:DirectSimulator",
    "driver": "npuc.runtime.driver:on_device_model",
    "rtl": "npuc.runtime.rtl:RtlDevice",
}


def device_factory(name: str) -> DeviceFactory:
    if name in _BUILT_IN:  # saves reading every installed package's metadata
        return plugins.load(EntryPoint(name, _BUILT_IN[name], plugins.DEVICES))
    added = plugins.registered(plugins.DEVICES)
    if name not in added:
        raise Error(f"there is no device {name!r}; choose one of {', '.join([*_BUILT_IN, *added])}")
    return plugins.load(added[name])
