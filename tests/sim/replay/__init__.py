"""Generated agents, and the check that every attempt observes what earlier attempts did."""
