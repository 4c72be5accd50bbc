"""Starts ranks, and leaves nothing behind."""
