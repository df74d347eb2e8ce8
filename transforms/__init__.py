"""Passes, one a file, grouped by the dialect that they read."""
