"""The AG-UI protocol, version 1.0. A thread is a session, and a run follows a turn until it ends or asks."""
