"""Passes on the `nn` dialect."""
