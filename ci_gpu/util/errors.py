class UsageError(Exception):
    """The request makes no sense. Raised before anything is touched."""
