import json


def join_parts(*parts):
    """An input as `split_parts` in harness.h takes it apart. A dictionary becomes JSON."""
    texts = (json.dumps(part, ensure_ascii=False) if isinstance(part, dict) else part for part in parts)
    return b"\f".join(text.encode() if isinstance(text, str) else text for text in texts)
