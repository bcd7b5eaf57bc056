"""Ready-made agents and tools. They act on a session through its `Turn` alone."""
