"""Images in a case's input, with Strands Evals' names and fields."""

import base64
import contextlib
import io
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, field_serializer

ImageFormat = Literal["jpeg", "png", "gif", "webp"]

_MAX_BYTES = 20 * 2**20
_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.DOTALL
)
_REMOTE = re.compile("https?://", re.IGNORECASE)
_DATA_URL = re.compile("^data:[^,]*;base64,")


def _plain_source(source: Any) -> Any:
    if hasattr(source, "save"):  # A Pillow image.
        source.save(buffer := io.BytesIO(), format="PNG")
        return buffer.getvalue()
    return str(source) if isinstance(source, Path) else source


class ImageData(BaseModel):
    """`source` is bytes, base64, a data URL, a local path, a Pillow image, or a URL for the model."""

    source: Annotated[str | bytes, BeforeValidator(_plain_source)]
    format: ImageFormat | None = None
    media_type: str | None = None

    @field_serializer("source")
    def _as_text(self, source: str | bytes) -> str:
        return source if isinstance(source, str) else base64.b64encode(source).decode()

    def to_bytes(self) -> bytes:
        content = self.source if isinstance(self.source, bytes) else _read(self.source)
        if len(content) > _MAX_BYTES:
            raise ValueError(f"The image {self.source!r:.80} is over {_MAX_BYTES >> 20} MB. Scale it down.")
        return content

    def to_base64(self) -> str:
        return base64.b64encode(self.to_bytes()).decode()

    def to_data_url(self) -> str:
        """The type comes from the content, so a file that is no image is never sent anywhere."""
        content = self.to_bytes()
        if not (found := _SIGNATURE.match(content)):
            raise ValueError(f"The image {self.source!r:.80} is not PNG, JPEG, GIF or WebP. Convert it.")
        return f"data:image/{found.lastgroup};base64,{base64.b64encode(content).decode()}"

    def to_url(self) -> str:
        """What a model is sent: a remote URL as it stands, and anything else as a data URL."""
        remote = isinstance(self.source, str) and _REMOTE.match(self.source)
        return str(self.source) if remote else self.to_data_url()


def _read(source: str) -> bytes:
    if _REMOTE.match(source):
        raise ValueError(f"The image {source!r:.80} is remote, and is not fetched. Use to_url().")
    # Tried first, since a JPEG's base64 begins with a slash as a path does.
    with contextlib.suppress(ValueError):
        if _SIGNATURE.match(content := base64.b64decode(_DATA_URL.sub("", source))):
            return content
    try:
        with Path(source).expanduser().open("rb") as file:
            return file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(
            f"The image {source!r:.80} is neither an image in base64 nor a file to read: {error.strerror}. "
            "Give a path that every worker can read, or the image's bytes."
        ) from None


class MultimodalInput(BaseModel):
    """An instruction about one or more images."""

    media: ImageData | str | list[ImageData | str]
    instruction: str
    context: str | None = None

    @property
    def images(self) -> list[ImageData]:
        listed = self.media if isinstance(self.media, list) else [self.media]
        return [ImageData(source=each) if isinstance(each, str) else each for each in listed if each]
