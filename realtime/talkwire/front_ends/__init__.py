"""Several front-end processes that share one port and the same engines. To clients they are one server."""
