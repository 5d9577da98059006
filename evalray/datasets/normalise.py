"""Turns a row of any source into the stored form of a case."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from evalray.core.case import Case
from evalray.core.image_inputs import may_hold_media
from evalray.core.source import Source
from evalray.core.values import decode, digest, storable
from evalray.datasets.fields import Field, Layout, lay_out
from evalray.datasets.media_files import MediaFiles, warn_of_unsent_media
from evalray.datasets.plain import encode_value, plain
from evalray.datasets.records import (
    MAX_ROW_CHARACTERS,
    TOO_LARGE,
    Origin,
    RowError,
    shown,
    warn_of_empty_input,
)
from evalray.datasets.schema import CASES
from evalray.datasets.shaped import Shaped, from_case
from evalray.datasets.workspaces import DIGEST, take_workspace

_ABSENT = (None, None)
_TEXT_FIELDS = ("expected_assertion", "session_id")

CHECKED = pa.schema(
    [
        ("characters", pa.int64()),
        ("number", pa.int64()),  # of its line, row or item
        ("given_id", pa.string()),
        ("identity", pa.string()),  # a hash without its recorded output
        *(field for field in CASES if field.name not in ("case_id", "position")),
    ]
)
Normalised = tuple[int, int, *tuple[str | None, ...]]
"""A row of `CHECKED`. A bare tuple, because one is made for each of millions of rows."""


class Normaliser:
    def __init__(self, source: Source, *, warns: bool = True) -> None:
        self._layout = functools.lru_cache(maxsize=1024)(functools.partial(lay_out, source))
        self._id_required = bool(source.id)
        self.workspaces: dict[str, str] = {}
        """The folders that the rows so far start from, each with its digest."""
        self.media = MediaFiles()
        self._is_first = warns
        self._met_empty = not warns

    @property
    def looks_up_paths(self) -> bool:
        """Whether any row so far names a file or a folder, which another machine may not have."""
        return bool(self.workspaces or self.media.places)

    def warn_of_empty(self, origin: Origin, number: int) -> None:
        """Only of the first. Code that builds a case without an input means to."""
        if not self._met_empty and origin.unit != "item":
            self._met_empty = True
            warn_of_empty_input(origin, number)

    def normalise(self, row: Any, origin: Origin, number: int) -> Normalised:
        """Raises RowError."""
        others = recorded = None
        if type(row) is not dict:
            shaped = _as_shaped(row)
            row, others, recorded = shaped.row, shaped.case_fields, shaped.output
        layout = self._layout(tuple(row))
        if layout.case_fields:
            others = {**(others or {}), **_case_fields(row, layout)}
        if layout.output:
            recorded = layout.output.read(row)

        input_, input_type = encode_value(layout.input.read(row) if layout.input else row)
        expected, expected_type = encode_value(layout.target.read(row)) if layout.target else _ABSENT
        output, output_type = _ABSENT if recorded is None else encode_value(recorded)
        has_metadata = layout.metadata_columns or layout.metadata_object
        metadata = _metadata(row, layout) if has_metadata else None
        fields = encode_value(others)[0] if others else None
        known = take_workspace(metadata, self.workspaces) if metadata and DIGEST in metadata else metadata

        # JSON holds no raw line feed and the input's length is given, so no part can run into the next.
        content = f"{known}\n{fields}\n{input_type} {expected_type} {len(input_ or '')} {input_}{expected}"
        characters = len(content) + len(output or "")
        if characters > MAX_ROW_CHARACTERS:
            raise RowError(TOO_LARGE)
        identity = fingerprint = blake2b(content.encode(), digest_size=16).hexdigest()
        if self._is_first and not layout.output:
            self._is_first = False
            warn_of_unsent_media(origin, input_, input_type, metadata)
        if not input_:
            self.warn_of_empty(origin, number)
        elif may_hold_media(input_, input_type):
            fingerprint, metadata = self.media.take(decode(input_, input_type), origin, fingerprint, metadata)
        if output is not None:
            fingerprint = digest(fingerprint, output, output_type or "")
        if layout.output:
            identity = _identity_without_output(row, layout, layout.output)
        given_id = self._id(layout.id.read(row), layout.id) if layout.id else None
        columns = (input_, input_type, expected, expected_type, metadata, fields, output, output_type)
        return (characters, number, given_id, identity, fingerprint) + columns  # noqa: RUF005

    def _id(self, value: Any, field: Field) -> str | None:
        if type(value) is int:
            return str(value)
        if type(value) is not str and value is not None:
            value = plain(value)
            if not isinstance(value, str | int | float):
                raise RowError(
                    f'the id in "{shown(field.column)}" is neither text nor a number. '
                    "Choose another field with --id."
                )
            value = str(value)
        if value and not value.isspace():
            return str(value) if value.isascii() else storable(value)
        if self._id_required:
            raise RowError(f'the id in "{shown(field.column)}" is empty. Fill it in, or leave out --id.')
        return None


def _as_shaped(row: Any) -> Shaped:
    if isinstance(row, Shaped):
        return row
    try:
        if isinstance(row, Case):
            return from_case(row)
    except ValueError as error:
        raise RowError(f"a field of the case cannot be stored as JSON: {shown(error, 200)}.") from None
    if isinstance(row, Mapping | BaseModel):
        return Shaped(dict(row), {})
    if dataclasses.is_dataclass(row) and not isinstance(row, type):
        return Shaped({field.name: getattr(row, field.name) for field in dataclasses.fields(row)}, {})
    raise RowError(f'a row needs named fields, as in {{"input": …}}, but this is `{shown(repr(row))}`.')


def _metadata(row: Mapping[Any, Any], layout: Layout) -> str | None:
    inner = None if layout.metadata_object is None else row[layout.metadata_object]
    if inner is None and not layout.metadata_columns:
        return None
    merged = {column: row[column] for column in layout.metadata_columns}
    if isinstance(inner, Mapping):
        merged |= {f"metadata.{key}" if key in merged else key: value for key, value in inner.items()}
    elif inner is not None:
        merged[layout.metadata_object] = inner
    return encode_value(merged)[0]


def _case_fields(row: Mapping[Any, Any], layout: Layout) -> dict[str, Any]:
    """Checked here, so that building the Case cannot fail in the middle of a run."""
    fields = {}
    for name, column in layout.case_fields:
        value = plain(row[column])
        if value is None or value == "":
            continue
        try:
            # A CSV cell can hold a list only as JSON.
            fields[name] = json.loads(value) if isinstance(value, str) and name not in _TEXT_FIELDS else value
            Case.model_validate({"input": None, "session_id": "", name: fields[name]})
        except (ValueError, RecursionError) as error:
            cause = (
                error.errors()[0]["msg"] if isinstance(error, ValidationError) else "It is not a JSON list"
            )
            raise RowError(
                f'"{shown(column)}" does not fit a case\'s {name}. {cause}. Correct it, or rename the field.'
            ) from None
    return fields


def _identity_without_output(row: Mapping[Any, Any], layout: Layout, output: Field) -> str:
    """Metadata is left out too, as it may hold the same answer or another model's."""
    asked = layout.input.read(row) if layout.input else {k: v for k, v in row.items() if k != output.column}
    return digest(encode_value([asked, layout.target.read(row) if layout.target else None])[0] or "")
