"""An interpreter for each dialect, the timing model and the device model."""
