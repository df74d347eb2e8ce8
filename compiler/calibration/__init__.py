"""All that quantization learns from samples, and the table that holds it."""
