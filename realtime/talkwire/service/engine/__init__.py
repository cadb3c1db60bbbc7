"""The server's side of the engine: the link to it, and the worker that starts and watches it."""
