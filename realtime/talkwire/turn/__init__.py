"""One reply, from text to timed audio. Nothing here does I/O or reads a clock."""
