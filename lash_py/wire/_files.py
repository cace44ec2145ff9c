"""Checking a file's real type and size against what a provider takes."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from attrs import define, field, frozen

from lash_py._errors import ConfigError, FormatError
from lash_py._values.messages import Attachment

Blobs: TypeAlias = Mapping[str, bytes] | Callable[[Attachment], bytes]
"""The bytes of attachments: a mapping from SHA-256, or a function that reads one."""

# What a model is told in place of a file.
EMPTY_FILE = "(empty)"
LEFT_OUT = "(The file {name}, of type {media_type}, cannot be shown here{why}.)"
NOT_TAKEN = ": this model does not take files of that type"
REALLY = ": it is really {media_type}, which this model does not take"
NOT_OF_TYPE = ": it is damaged, or is not of that type"
TOO_HEAVY = ": it has {size:,} bytes, and the limit is {limit:,}"
TOO_LONG = ": it is {width} by {height} pixels, and the limit is {limit:,} on a side"
TOO_FINE = ": it is {width} by {height} pixels, and the limit is {limit:,} in all"
NO_ROOM = ": with the files before it, it would pass the limit of {limit:,} bytes"
TOO_MANY = ": the limit is {limit:,} images at once"
TOO_MANY_LARGE = ": the limit is {limit:,} images at once, if any has over {side:,} pixels a side"

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF, WAV, MP3 = "application/pdf", "audio/wav", "audio/mpeg"

_TEXTUAL = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml|toml|javascript)")
_UNLABELLED = ("", "application/octet-stream", "binary/octet-stream")
_ALIASES = {
    "image/jpg": "image/jpeg",
    "image/apng": "image/png",
    "application/x-pdf": PDF,
    "audio/x-wav": WAV,
    "audio/wave": WAV,
    "audio/mp3": MP3,
    "audio/x-flac": "audio/flac",
    "audio/x-aiff": "audio/aiff",
}
_SHORTEST_HEADER = 16


def _types(given: Iterable[str]) -> frozenset[str]:
    if isinstance(given, str):
        raise ConfigError(f"types are given in a list: [{given!r}]")
    return frozenset(given)


@frozen(kw_only=True)
class FileRules:
    """The files that a provider takes: the `files` of a `Dialect`. A limit of None is no limit.

    - `types`: their media types. Text goes as text, whatever this says.
    - `max_image_bytes`, `max_side`, `max_pixels`: one image's size, longer side and area.
    - `max_bytes`, `max_pdf_bytes`: the size of all files together, and of all PDFs.
    - `max_images`: how many images go together.
    - `many_images`: a count and a side. More images than that may have no longer side.

    Sizes are before base64. A file goes under the type that its header shows, whatever its label,
    and is never resized or converted. In place of one that does not fit, the model reads its name,
    its type and why it was left out. The history keeps it, so a later model may see it.

    Files are counted together from one reply to the next. If a longer history passes a limit, the
    server refuses it, and the machine tries again without the older files. A refusal also shows
    what is not checked here: a PDF's page count, whether a model has vision, and the limit of 100
    images for a Claude with a context of 200,000 tokens.

    These are the rules of the known providers. All take PNG, JPEG and WebP.

    | Provider | Also takes | Limits |
    |---|---|---|
    | Anthropic; Claude at OpenRouter | GIF, PDF | 32 MB in base64, and those below |
    | OpenAI | GIF, PDF; for audio models in chat, WAV and MP3 | 50 MB of PDFs |
    | `google:` | HEIC, HEIF, PDF, audio, video | 100 MB in base64; 50 MB of PDFs |
    | `gemini:` | HEIC, HEIF, WAV, MP3 | 100 MB in base64 |
    | Groq | GIF | 4 MiB in base64; 33 megapixels an image |
    | Mistral | GIF, PDF, WAV, MP3 | 10 MiB an image |
    | DeepSeek | GIF | no images for `deepseek-chat`, `-reasoner` and `-v4-pro` |
    | Ollama | | |
    | llama.cpp | GIF, WAV, MP3 | |
    | Any other | GIF, PDF, WAV, MP3 | |

    Claude takes 600 images, or 20 if any has over 2,000 pixels a side. One image may have 10 MiB
    in base64, and 8,000 pixels a side.
    """

    types: frozenset[str] = field(default=IMAGES | {PDF}, converter=_types)
    max_bytes: int | None = None
    max_image_bytes: int | None = None
    max_side: int | None = None
    max_pixels: int | None = None
    max_pdf_bytes: int | None = None
    max_images: int | None = None
    many_images: tuple[int, int] | None = None


@define
class Load:
    """The files since the last reply.

    A provider's limits are on a whole request, but what was sent before may not change. When the
    sum is refused, the machine leaves out the older files, so these must fit by themselves.
    """

    size: int = 0
    pdf_size: int = 0
    images: int = 0
    side: int = 0  # the longest

    def add(self, data: bytes, media_type: str, rules: FileRules) -> str:
        """Count a file in, or say which limit it would pass."""
        size, is_image = len(data), media_type.startswith("image/")
        for applies, used, limit in (
            (is_image, 0, rules.max_image_bytes),
            (media_type == PDF, self.pdf_size, rules.max_pdf_bytes),
            (True, self.size, rules.max_bytes),
        ):
            if applies and limit is not None and used + size > limit:
                return (TOO_HEAVY if size > limit else NO_ROOM).format(size=size, limit=limit)
        if is_image and (why := self._add_image(data, rules)):
            return why
        self.size += size
        self.pdf_size += size if media_type == PDF else 0
        return ""

    def _add_image(self, data: bytes, rules: FileRules) -> str:
        width = height = -1  # as where the header does not say
        if rules.max_side or rules.max_pixels or rules.many_images:
            import imagesize

            width, height = imagesize.get(io.BytesIO(data))
        if rules.max_side and max(width, height) > rules.max_side:
            return TOO_LONG.format(width=width, height=height, limit=rules.max_side)
        if rules.max_pixels and width * height > rules.max_pixels:
            return TOO_FINE.format(width=width, height=height, limit=rules.max_pixels)
        if rules.max_images is not None and self.images >= rules.max_images:
            return TOO_MANY.format(limit=rules.max_images)
        longest = max(self.side, width, height)
        match rules.many_images:
            case (count, side) if self.images >= count and longest > side:
                return TOO_MANY_LARGE.format(limit=count, side=side)
        self.images, self.side = self.images + 1, longest
        return ""


@frozen
class File:
    """An attachment with its bytes, in base64."""

    media_type: str
    name: str
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


def before_base64(limit: int) -> int:
    """Give the size of the largest file that has at most `limit` bytes in base64."""
    return limit // 4 * 3


def attached(
    attachment: Attachment, blobs: Blobs, rules: FileRules, load: Load, *, reads_header: bool
) -> str | File:
    """Give a file under its real type, or its text, or a line that says why it is left out.

    Unless it `reads_header`, the file's label is taken for its real type.
    """
    label = _canonical(attachment.media_type)
    if label not in rules.types and _TEXTUAL.fullmatch(label):
        return _read(attachment, blobs).decode(errors="replace") or EMPTY_FILE
    may_be_mislabelled = reads_header and (label in _UNLABELLED or label.startswith("image/"))
    if label not in rules.types and not (may_be_mislabelled and _is_held(attachment, blobs)):
        return left_out(attachment, NOT_TAKEN)
    if not (data := _read(attachment, blobs)):
        return EMPTY_FILE
    media_type = _real_type(data, label) if reads_header else label
    if media_type is None:
        return left_out(attachment, NOT_OF_TYPE)
    if media_type not in rules.types:
        why = NOT_TAKEN if media_type == label else REALLY.format(media_type=media_type)
        return left_out(attachment, why)
    if why := load.add(data, media_type, rules):
        return left_out(attachment, why)
    name = attachment.name or f"{attachment.sha256[:12]}.{media_type.partition('/')[2]}"
    return File(media_type, name, base64.b64encode(data).decode())


def left_out(attachment: Attachment, why: str = "") -> str:
    name = attachment.name or attachment.sha256[:12]
    return LEFT_OUT.format(name=name, media_type=attachment.media_type, why=why)


def _canonical(media_type: str) -> str:
    media_type = media_type.partition(";")[0].strip().lower()
    return _ALIASES.get(media_type, media_type)


def _is_held(attachment: Attachment, blobs: Blobs) -> bool:
    return callable(blobs) or attachment.sha256 in blobs


def _read(attachment: Attachment, blobs: Blobs) -> bytes:
    try:
        return blobs(attachment) if callable(blobs) else blobs[attachment.sha256]
    except KeyError:
        raise FormatError(f"the bytes of attachment {attachment.sha256} are missing") from None


def _real_type(data: bytes, label: str) -> str | None:
    """Give the type that the header shows. None means that it only shows the label to be wrong."""
    import filetype

    if len(data) < _SHORTEST_HEADER or _TEXTUAL.fullmatch(label):
        return label
    if found := filetype.guess_mime(data):
        return _canonical(found)
    if label == PDF:  # readers look this far for its header
        return PDF if b"%PDF-" in data[:1024] else None
    return None if label in IMAGES else label  # other types need not have a signature
