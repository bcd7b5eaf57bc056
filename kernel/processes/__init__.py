"""Child processes: one child, its reaper, one run of a command, and the pool of warm services."""
