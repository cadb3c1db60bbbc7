"""What the dialects share: decoding, errors over HTTP, other vendors' habits, and a socket for several turns."""
