"""The stages of a check, and the order in which they run."""
