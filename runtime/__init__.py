"""Sessions, the device interface and the driver."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .device import Device, DeviceOptions, Job
    from .registry import device_names
    from .scheduler import Runtime
    from .session import Session

__all__ = ["Device", "DeviceOptions", "Job", "Runtime", "Session", "device_names"]

# The compiler imports `samples`, and should not pay for the simulator and asyncio.
_MODULES = {
    "Device": "device",
    "DeviceOptions": "device",
    "Job": "device",
    "Runtime": "scheduler",
    "Session": "session",
    "device_names": "registry",
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
