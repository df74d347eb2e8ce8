"""Passes on the `npu` dialect."""

from .bundle import BundlePass
from .compress import CompressPass
from .errata import AvoidDmaErratumPass
from .roll import RollPass
from .schedule import SchedulePass
from .synchronize import SynchronizePass

PASSES = (SchedulePass, CompressPass, AvoidDmaErratumPass, SynchronizePass, BundlePass, RollPass)
