"""The kernel at work: session actors, turns, and the journal that commits for them."""
