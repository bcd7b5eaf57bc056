"""Kernels over a network: the server, the client and the web console."""
