"""Sessions, the device interface and the driver."""
