"""Python's strings, as the engine takes them."""


def well_formed(text: str) -> str:
    """With U+FFFD for half a surrogate pair, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
