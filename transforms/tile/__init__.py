"""Passes into, on and out of the `tile` dialect."""
