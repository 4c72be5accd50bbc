"""Worker processes, deadlines, files, and running other programs."""
