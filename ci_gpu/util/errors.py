"""The ways in which a command ends without a verdict."""

CANCELLED_EXIT_STATUS = 130


class UsageError(Exception):
    """The request makes no sense. This is raised before anything is touched."""
