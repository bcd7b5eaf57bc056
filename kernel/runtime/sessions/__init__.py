"""Sessions: the actor, how commands reach it, and how its events are stored."""
