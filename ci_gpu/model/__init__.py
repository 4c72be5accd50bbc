"""The frozen types that the stages hand on: GPUs, processes, containers, findings and the report."""
