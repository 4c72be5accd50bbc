"""--dump: records where processes are before they are ended. Begin with `take.py`."""
