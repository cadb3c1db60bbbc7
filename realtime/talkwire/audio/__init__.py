"""From the model's samples to the bytes that a client asked for."""
