"""Keeps Python's cycle collector out of a short run."""

import gc

OBJECTS_BETWEEN_COLLECTIONS = 200_000  # A clean run makes fewer, and a long wait still frees its cycles.


def collect_rarely() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
