"""Tries the tool on a host's real GPUs, and writes one file that is fit to publish. `tests.sim.replay` loads it."""

FORMAT_VERSION = 1  # It goes up when a field is removed or changes its meaning.
