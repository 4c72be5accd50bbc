"""Which GPUs are selected, whose memory is on them, and whether they are fit. Nothing here reads the host."""
