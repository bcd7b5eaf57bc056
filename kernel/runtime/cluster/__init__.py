"""A kernel as one node of several."""
