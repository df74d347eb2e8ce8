"""Machine descriptions, their schema, and the cost rules."""

from .loader import BUILT_IN, load_target, to_toml, validate_target
from .schema import Target

__all__ = ["BUILT_IN", "Target", "load_target", "to_toml", "validate_target"]
