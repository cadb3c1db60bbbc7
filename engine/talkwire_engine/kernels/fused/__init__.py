"""Triton kernels. `kernels/plain.py` says what each computes.

Batch sizes and index vectors are never specialised on, and nothing is autotuned, so few variants are compiled.
"""
