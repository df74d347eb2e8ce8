"""The driver: a device that works the chip through its registers, on any `Board`."""

from .board import Board
from .jobs import Driver, on_device_model

__all__ = ["Board", "Driver", "on_device_model"]
