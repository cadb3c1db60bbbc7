"""Voices that are cloned from clips: where a clip comes from, what is made of it, and the library."""
