"""Pure functions from snapshots to verdicts."""
