"""Kernels in CUDA C for Hopper GPUs. Each stands in for several Triton kernels, which other GPUs run instead."""
