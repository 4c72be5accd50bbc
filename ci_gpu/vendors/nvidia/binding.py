"""Imports pynvml without `ctypes.util`, which it never uses, and which is two fifths of its import's time."""

from __future__ import annotations

import ctypes
import importlib
import sys
from contextlib import suppress
from types import ModuleType

UNUSED = "ctypes.util"


def import_pynvml() -> None:
    """Imports it with a placeholder for that module, whose `find_library` loads the real one if it is ever called.

    If a later pynvml needs more than the placeholder, this import fails, and the caller's ordinary one succeeds.
    """
    if UNUSED in sys.modules or "pynvml" in sys.modules:
        return
    placeholder = sys.modules[UNUSED] = vars(ctypes)["util"] = ModuleType(UNUSED)
    vars(placeholder)["find_library"] = lambda name: importlib.import_module(UNUSED).find_library(name)
    try:
        with suppress(Exception):
            importlib.import_module("pynvml")
    finally:
        del sys.modules[UNUSED]
