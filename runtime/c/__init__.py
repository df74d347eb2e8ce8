"""The runtime in C for firmware (`library/`), the model image that it reads, and their packager."""
