"""Kernels over WebSocket: the server, the client and the web console."""
