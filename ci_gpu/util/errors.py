class UsageError(Exception):
    """The request makes no sense. This is raised before anything is touched."""
