"""Keeps keys and tokens out of everything that is stored or shown."""

import os
import re

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|TOKEN_BEDROCK)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@:]+:[^\s@]+@")
# Shorter values are placeholders such as "EMPTY", and would match ordinary words.
_SHORTEST = 12

_registered: dict[str, str] = {}


def register_secret(value: str) -> None:
    """Marks a key that did not come from the environment."""
    if len(value) >= _SHORTEST:
        _registered[value] = "[redacted]"


def known_secrets() -> dict[str, str]:
    """Each secret with the text that stands in for it, longest first."""
    found = dict(_registered)
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST and _SECRET_NAME.search(name):
            found[value] = f"[redacted {name}]"
    return dict(sorted(found.items(), key=lambda item: -len(item[0])))


def redact(text: str, secrets: dict[str, str] | None = None) -> str:
    """Whoever has many texts passes `known_secrets()`, which reads the whole environment."""
    for secret, stand_in in (known_secrets() if secrets is None else secrets).items():
        text = text.replace(secret, stand_in)
    return _URL_PASSWORD.sub("[redacted]@", text)
