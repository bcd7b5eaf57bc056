"""Events, the fold over them, and every decision about state. No I/O, no clock, no Trio."""
