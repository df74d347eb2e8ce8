"""The machine in SystemVerilog, and what builds it, runs it and compares it with the simulator."""
