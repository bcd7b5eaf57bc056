"""Getting a request to a provider and its reply's bytes back: on our own connections, or through an SDK."""
