"""Observes the GPUs through their drivers."""
