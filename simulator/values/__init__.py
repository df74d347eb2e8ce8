"""What a program computes, on byte-addressed memories, in the order that timing gives."""
