"""When each operation of a program runs. Time does not depend on data."""

from .simulation import Simulation, simulate_timing

__all__ = ["Simulation", "simulate_timing"]
