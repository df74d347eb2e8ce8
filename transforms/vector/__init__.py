"""Compiles `nn.map` to programs of the `vector` engine."""
