"""Runs on PyTorch, perhaps in another Python, so it imports nothing but that and the standard library."""
