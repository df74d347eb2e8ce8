"""Decides groups, tiles, layouts and addresses, in plain Python. The passes record the result."""
