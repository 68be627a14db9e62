"""Source lines and file names are anyone's text, and a terminal obeys what is in them."""


def printable(text: str) -> str:
    """Writes each control character, and whatever else has no shape, as in a Python literal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
