"""The index's `identities` table, which has one row per track.

It is one file, so that a name or a merge applies to all videos at once. Track ids change when a video is indexed
again, so each row has an `anchor`: where and when its face is. A row is valid only while its track matches that.
A labeled row whose face has no track at present is dormant: its `track_id` is null, and it is stored in the metadata.
"""

import json
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.tables.schemas import (
    FORMAT_VERSION,
    VERSION_KEY,
    deserialize_parquet,
    serialize_parquet,
    validate_format_version,
)

# `start_time`, `end_time` and `height` are those of `tracks`. `x` and `y` are the mean center of the face.
ANCHOR_TYPE = pa.struct(
    {"start_time": pa.float64(), "end_time": pa.float64(), "height": pa.float32(), "x": pa.float32(), "y": pa.float32()}
)
IDENTITIES_SCHEMA = pa.schema(
    {
        "video_id": pa.string(),
        "track_id": pa.int32(),
        "identity_id": pa.int32(),
        "name": pa.string(),
        "is_confirmed": pa.bool_(),
        "anchor": ANCHOR_TYPE,
    }
)

_METADATA_KEY = b"facetracks.identities"


@dataclass(frozen=True)
class Identities:
    """The table's rows, and the state in its Parquet metadata."""

    rows: pa.Table = field(default_factory=IDENTITIES_SCHEMA.empty_table)  # sorted by `video_id` and `track_id`
    next_id: int = 1  # an `identity_id` is never used for a second person
    merged_ids: dict[int, int] = field(default_factory=dict)  # for each id that was merged away, its successor
    embedder_id: str | None = None  # of the model that grouped the tracks


def get_identities_path(index_path: str) -> str:
    return storage.join_path(index_path, "identities", "identities.parquet")


def read_identities(index_path: str) -> Identities:
    """Return the stored table, which is empty before the first `identify`. Raise `InputError` if it is damaged."""
    path = get_identities_path(index_path)
    return _deserialize_identities(_read_optional_file(path), path)


def write_identities(index_path: str, identities: Identities) -> None:
    """Replace the table. The caller must hold `lock_identities`."""
    rows = identities.rows.select(IDENTITIES_SCHEMA.names).cast(IDENTITIES_SCHEMA)
    state = vars(identities) | {"rows": rows.filter(rows["track_id"].is_null()).to_pylist()}
    metadata = {VERSION_KEY: str(FORMAT_VERSION), _METADATA_KEY: json.dumps(state)}
    rows = rows.filter(rows["track_id"].is_valid()).replace_schema_metadata(metadata)
    data = serialize_parquet(rows, use_dictionary=["video_id", "name"])
    storage.write_atomically(get_identities_path(index_path), data, get_staging_directory(index_path))


def update_identities(index_path: str, update: Callable[[Identities], Identities]) -> Identities:
    """Store and return `update` of the stored table. The caller must hold `lock_identities`.

    An object store has no lock, so `update` is repeated if another job has replaced the table in the meantime.
    """
    path = get_identities_path(index_path)
    while True:
        data = _read_optional_file(path)
        stored = _deserialize_identities(data, path)
        updated = update(stored)
        if _read_optional_file(path) == data:
            if updated is not stored:
                write_identities(index_path, updated)
            return updated


def restrict_identities(index_path: str, video_ids: Collection[str]) -> None:
    """Delete the rows of all videos except `video_ids`. The caller must hold `lock_identities`."""

    def restrict(stored: Identities) -> Identities:
        rows = stored.rows.filter(pc.is_in(stored.rows["video_id"], pa.array(list(video_ids), pa.string())))
        return stored if len(rows) == len(stored.rows) else replace(stored, rows=rows)

    update_identities(index_path, restrict)


def lock_identities(index_path: str) -> AbstractContextManager[None]:
    """Exclude other writers of the table and of the search index, in a local index."""
    return lock_directory(get_staging_directory(index_path), f"updating the identities of {index_path}")


def get_staging_directory(index_path: str) -> str:
    return storage.join_path(index_path, "_work", "identities")


def _read_optional_file(path: str) -> bytes | None:
    try:
        return storage.read_bytes(path)
    except FileNotFoundError:
        return None


def _deserialize_identities(data: bytes | None, path: str) -> Identities:
    if data is None:
        return Identities()
    try:
        table = deserialize_parquet(data)
        validate_format_version(table, path)
        state = json.loads((table.schema.metadata or {})[_METADATA_KEY])
        rows = table.select(IDENTITIES_SCHEMA.names).cast(IDENTITIES_SCHEMA).replace_schema_metadata()
    except (pa.ArrowException, KeyError, OSError) as error:
        raise InputError(
            f"{storage.redact_path(path)} is damaged: restore it, or delete it and run `facetracks identify` again"
        ) from error
    if dormant_rows := state["rows"]:
        rows = pa.concat_tables([rows, pa.Table.from_pylist(dormant_rows, IDENTITIES_SCHEMA)]).sort_by("video_id")
    merged_ids = {int(old_id): new_id for old_id, new_id in state["merged_ids"].items()}
    return Identities(rows, state["next_id"], merged_ids, state["embedder_id"])
