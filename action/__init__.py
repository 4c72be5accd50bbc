"""The GitHub Action's start-up code. It runs before any dependency exists, so it uses the standard library alone."""


class StartupError(Exception):
    """The tool cannot be started. The message gives the cause and the remedy."""
