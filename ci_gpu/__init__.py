"""Clean, healthy GPUs at the start of every CI job."""

__version__ = "1.0.0"
