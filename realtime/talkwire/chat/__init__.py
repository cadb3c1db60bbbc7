"""The chat model in front of the voice."""
