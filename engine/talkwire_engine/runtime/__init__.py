"""What any torch model needs to run: a device, CUDA graphs, a loader, and bases for the two stages."""
