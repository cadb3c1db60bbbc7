"""A whole transformer stack as one CUDA kernel, for small batches on Hopper. Its twin is the loop in `Transformer`."""
