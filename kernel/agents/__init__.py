"""Ready-made agents and tools, written on the public `Turn` alone."""
