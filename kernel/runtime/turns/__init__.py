"""Turns: what an agent is given, and each operation that it can make."""
