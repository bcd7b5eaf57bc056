"""WebSockets as such, at either end."""
