"""Calibration, the named pipelines and `compile_model`."""
