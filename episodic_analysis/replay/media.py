"""A prompt or a result as text and images, however its producer spells them."""

import json
from typing import Any, NamedTuple

from episodic_analysis.recording.tools.results import is_text_block

_IMAGES = ("image", "image_url", "input_image")
_OTHER_MEDIA = ("audio", "input_audio", "document", "file", "input_file")


class Image(NamedTuple):
    url: str  # an image that the log holds has a data URL

    def for_openai(self) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": self.url}}

    def for_anthropic(self) -> dict[str, Any]:
        head, _, data = self.url.partition(";base64,")
        if not (data and head.startswith("data:")):
            return {"type": "image", "source": {"type": "url", "url": self.url}}
        source = {"type": "base64", "media_type": head.removeprefix("data:"), "data": data}
        return {"type": "image", "source": source}


def parts_of(value: Any) -> list[str | Image]:
    """Other media become a word such as `[audio]`, and any other value becomes its JSON.

    >>> parts_of([{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": "u"}])
    ['Look', Image(url='u')]
    """
    if isinstance(value, str):
        return [value]
    blocks = value if isinstance(value, list) else [value]
    if isinstance(value, dict) and isinstance(value.get("content"), list):  # an MCP result
        blocks = value["content"]
    media = [_media(block) for block in blocks]
    is_text = blocks is value and bool(blocks) and all(map(is_text_block, blocks))
    if not (any(media) or is_text):
        return [json.dumps(value, ensure_ascii=False)]
    return [found or _text(block) for block, found in zip(blocks, media, strict=True)]


def as_text(value: Any) -> str:
    """A value for a message that can hold only text."""
    return "\n".join(part if isinstance(part, str) else "[image]" for part in parts_of(value))


def _text(block: Any) -> str:
    if is_text_block(block):
        return str(block["text"])
    return block if isinstance(block, str) else json.dumps(block, ensure_ascii=False)


def _media(block: Any) -> str | Image | None:
    if not isinstance(block, dict) or block.get("type") not in (*_IMAGES, *_OTHER_MEDIA):
        return None
    kind = block["type"]
    holders = (block.get(name) for name in ("source", "image_url", "input_audio", "file"))
    holder = next((each for each in holders if isinstance(each, dict)), block)
    url = holder.get("url") or holder.get("image_url")
    data = holder.get("data") or holder.get("base64") or holder.get("file_data")
    media_type = next(filter(None, map(holder.get, ("media_type", "mimeType", "mime_type"))), None)
    if kind not in _IMAGES:
        is_encoded = data and holder.get("type") != "text"
        return f"[{kind.removeprefix('input_')}]" if is_encoded else None
    if isinstance(url, str):
        return Image(url)
    if data:
        return Image(f"data:{media_type};base64,{data}") if media_type else "[image]"
    return None
