"""Observes the host's processes, and acts on them."""
