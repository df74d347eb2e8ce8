"""Random programs: graphs, targets and options from a seed, checked at every level."""
