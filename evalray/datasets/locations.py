"""URIs of datasets and runs: how they are opened, shown without credentials, and explained when refused."""

import re
from contextlib import suppress
from urllib.parse import unquote

from pyarrow.fs import FileSystem, FileType

from evalray.core.secrets import redact, register_secret

OBJECT_STORES = frozenset({"s3", "gcs", "abfs"})

_PASSWORD = re.compile(r"(?<=://)[^/@:]*:([^@]*)@")
_SECRET_OPTION = re.compile(r"(?<=[?&])(?:sig|\w*(?:key|secret|token|password)\w*)=([^&]*)&?", re.IGNORECASE)
_REFUSED = re.compile(
    r"AWS Error (ACCESS_DENIED|SIGNATURE_DOES_NOT_MATCH|INVALID_ACCESS_KEY_ID|ExpiredToken|InvalidToken)"
)
_OUTAGE = re.compile(r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|SLOW_DOWN|INTERNAL_FAILURE)")


def public(location: str) -> str:
    """`location` without its credentials."""
    return _SECRET_OPTION.sub("", _PASSWORD.sub("", location)).rstrip("?&") if "://" in location else location


def within(location: str, name: str) -> str:
    """The location of `name` in a folder. A URI's options stay at its end."""
    folder, mark, options = location.partition("?") if "://" in location else (location, "", "")
    return f"{folder.rstrip('/')}/{name}{mark}{options}"


def open_uri(uri: str) -> tuple[FileSystem, str]:
    """The file system, and the path in it."""
    for secret in (*_PASSWORD.findall(uri), *_SECRET_OPTION.findall(uri)):
        register_secret(secret)
        register_secret(unquote(secret))
    if uri.startswith("s3://") and "allow_delayed_open" not in uri:
        # A small file then takes one request, and not the three of a multipart upload.
        uri += f"{'&' if '?' in uri else '?'}allow_delayed_open=true"
    system, path = FileSystem.from_uri(uri)
    return system, path.rstrip("/")


def is_refusal(error: Exception) -> bool:
    return bool(_REFUSED.search(str(error)))


def is_outage(error: Exception) -> bool:
    """Whether the same request may work later."""
    return bool(_OUTAGE.search(str(error)))


def explain(error: Exception) -> str:
    """An error's cause, with the way out if it is one of S3's usual ones. It has no full stop."""
    text = redact(" ".join(str(error).split())).rstrip(".")
    if refused := _REFUSED.search(text):
        return (
            f"S3 refused the request ({refused[1]}). Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or the role, and that they may list, read and, for a run, write and delete there"
        )
    if "AWS Error NETWORK_CONNECTION" in text:
        cause = text.rpartition(" operation: ")[2]
        return f"S3 cannot be reached ({cause}). Check AWS_ENDPOINT_URL and the network"
    return text


def missing_bucket(system: FileSystem, path: str) -> str | None:
    """What to say if `path` is absent because its bucket is. A listing looks the same either way."""
    bucket = path.partition("/")[0]
    # Keys that are confined to a prefix may not ask about the bucket.
    with suppress(OSError):
        if system.type_name in OBJECT_STORES and system.get_file_info(bucket).type == FileType.NotFound:
            return f'there is no bucket "{bucket}". Create it, or check its name and the endpoint'
    return None
