"""Keeps Python's garbage collector from pausing speech."""

import gc


def tune_gc() -> None:
    """Make collections short. Call it once start-up is over.

    With hundreds of turns, a pass over every live object takes 50 ms. So what start-up left is never looked at again,
    the young are collected often, while they are few, and full passes are rare.
    """
    gc.freeze()
    gc.set_threshold(500, 3, 1000)
