"""Showing users' text."""


def printable(text: str) -> str:
    """Return users' text with nothing in it that a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
