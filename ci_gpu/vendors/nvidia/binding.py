"""Imports pynvml without `ctypes.util`, which it never uses, and which is two fifths of its import's time."""

from __future__ import annotations

import ctypes
import importlib
import sys
from contextlib import suppress
from types import ModuleType

UNUSED = "ctypes.util"


def import_pynvml() -> None:
    """A release that does use that module gets it when it calls it, or else from the next, ordinary import."""
    if UNUSED in sys.modules or "pynvml" in sys.modules:
        return
    placeholder = sys.modules[UNUSED] = vars(ctypes)["util"] = ModuleType(UNUSED)
    vars(placeholder)["find_library"] = lambda name: importlib.import_module(UNUSED).find_library(name)
    try:
        with suppress(Exception):
            importlib.import_module("pynvml")
    finally:
        del sys.modules[UNUSED]
