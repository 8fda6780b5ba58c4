import uuid


def random_uuid() -> str:
    """An id for a request."""
    return uuid.uuid4().hex
