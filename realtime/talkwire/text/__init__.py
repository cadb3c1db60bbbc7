"""From text cut anywhere to the segments that a model speaks."""
