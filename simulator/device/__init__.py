"""A register-level model of the device on a board, against which drivers are written."""

from .board import HostCosts, SimulatedBoard
from .mishaps import Mishap, Mishaps

__all__ = ["HostCosts", "Mishap", "Mishaps", "SimulatedBoard"]
