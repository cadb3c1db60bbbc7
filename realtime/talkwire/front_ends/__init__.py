"""Several front-end processes that share one port and one engine. To clients they are one server."""
