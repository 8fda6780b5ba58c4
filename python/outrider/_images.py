"""Images as the engine takes them, which is by URL."""

import base64
import importlib
import io
from collections.abc import Mapping
from typing import Any


def as_url(image: Any) -> str:
    """Of a URL, a file's bytes, a Pillow image, or an array of bytes by row, column and channel."""
    if isinstance(image, str):
        return image
    if not isinstance(image, bytes):
        image = _as_png(image)
    return "data:;base64," + base64.b64encode(image).decode()


def _as_png(image: Any) -> bytes:
    if not hasattr(image, "getexif") and not hasattr(image, "__array__"):
        raise TypeError(f"an image must be a Pillow image, an array, a file's bytes or a URL, not {image!r:.100}")
    if not hasattr(image, "getexif"):
        image = importlib.import_module("PIL.Image").fromarray(image.__array__())
    image = importlib.import_module("PIL.ImageOps").exif_transpose(image)
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image = image.convert("RGBA")
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=0)
    return file.getvalue()


def urls_of(multi_modal_data: Any) -> list[str]:
    data = {} if multi_modal_data is None else multi_modal_data
    if not isinstance(data, Mapping) or any(kind != "image" and items for kind, items in data.items()):
        raise ValueError("multi_modal_data must be a dict with the key image; audio and video are not supported")
    images = data.get("image")
    return [] if images is None else [as_url(one) for one in (images if isinstance(images, list | tuple) else [images])]


def with_image_urls(messages: Any, *, reads: bool) -> Any:
    """vLLM's image_pil parts, and those of Transformers, as OpenAI's. Unless it `reads` them, their URLs are empty."""

    def converted(part: Any) -> Any:
        image = part.get("image_pil", part.get("image")) if isinstance(part, Mapping) else None
        return part if image is None else {"type": "image_url", "image_url": as_url(image) if reads else ""}

    def with_parts(message: Any) -> Any:
        has_parts = isinstance(message, Mapping) and isinstance(message.get("content"), list | tuple)
        return {**message, "content": [converted(part) for part in message["content"]]} if has_parts else message

    return [with_parts(message) for message in messages] if isinstance(messages, list | tuple) else messages
