"""Showing users' text."""


def printable(text: str) -> str:
    """Return users' text with its invisible characters spelt out, so that none hides and no terminal obeys one."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
