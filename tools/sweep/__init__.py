"""`npuc sweep`: compiles models over a grid of targets, and finds the best trade-offs."""
