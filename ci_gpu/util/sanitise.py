"""The one sanitiser that all outside text passes through."""


def sanitise(text: str) -> str:
    """Turns text into one line of printable characters that no CI system takes for a command."""
    if not text.isprintable():  # control and format characters, line breaks, undecodable bytes
        text = "".join(char if char.isprintable() else " " if char.isspace() else "?" for char in text)
    text = text.replace("##[", "## [").replace("##vso[", "## vso[")
    return text.replace("::", ": :", 1) if text.lstrip().startswith("::") else text
