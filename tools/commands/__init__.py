"""The commands of `npuc`.

Each module has a docstring whose first line is its help, `add_arguments(parser)` and `run(args)`.
Heavy imports go inside `run`, so that `npuc --help` and usage errors are quick.
"""
