"""One folder a model family. `registry` finds the right one for a name."""
