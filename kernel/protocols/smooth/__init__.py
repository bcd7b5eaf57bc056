"""The smooth-operator protocol. Its public names are in `kernel.smooth`."""
