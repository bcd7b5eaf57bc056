"""Any Agent Client Protocol agent, as a supervised child process."""

from .agent import AcpAgent

__all__ = ["AcpAgent"]
