"""Limits on what npuc accepts. Each lies well above real models; input beyond one is refused."""

MAX_NODES = 100_000  # in a model, with its functions inlined and its subgraphs counted
MAX_BATCH = 1 << 14  # samples that --batch puts in one pass; compile time grows with them
MAX_STEPS = 2048  # of a recurrent node on the NPU; a target without loops unrolls them
MAX_TENSOR_VALUES = 1 << 28  # in one tensor, for one pass
MAX_FOLDED_BYTES = 1 << 30  # by which folding may enlarge a model's constants
MAX_GATHERED = 1 << 20  # positions along one axis of a gather, resize, tile or mirrored pad
MAX_DRAM_BYTES = 1 << 30  # in one program's constants, arena, inputs and outputs together
MAX_EXECUTED_INSTRUCTIONS = 2_000_000  # by one core in one program, with loops unrolled
MAX_WORKING_VALUES = 1 << 26  # under one instruction's operand or padded window
