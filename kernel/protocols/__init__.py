"""Other people's protocols, spoken through the public `Session`."""
