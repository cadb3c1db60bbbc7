"""What the dialects share: decoding, errors over HTTP, and a socket that carries several turns."""
