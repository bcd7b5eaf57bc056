"""Deterministic simulation of the shipped kernel, checks of its promises, and a fuzzer for agents."""

from .fuzzing import fuzz
from .invariants import Violation, check_log
from .simulation import Simulation

__all__ = ["Simulation", "Violation", "check_log", "fuzz"]
