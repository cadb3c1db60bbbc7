"""Removes what an LLM writes for the eye: markdown, tags, LaTeX and reasoning blocks."""
