"""The engine loop and its scheduling. Nothing here imports torch or knows a model by name."""
