"""The same work on other systems. These run in an environment of their own."""
