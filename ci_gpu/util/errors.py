"""The ways in which a command ends without a verdict."""

CANCELLED_EXIT_STATUS = 130


class UsageError(Exception):
    """The request makes no sense. Raised before anything is touched."""
