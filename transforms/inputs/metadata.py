"""User-defined columns for videos: read from a CSV or Excel file."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from facetracks.transforms import storage
from facetracks.transforms.inputs.csv_reader import CsvError, translate_errors
from facetracks.transforms.inputs.keyed_sheet import read_keyed_rows
from facetracks.transforms.tables.metadata_table import VideoMetadata
from facetracks.transforms.tables.schemas import SCHEMAS

# The columns of the views that metadata is joined to. A user's column with one of these names gets a prefix.
_RESERVED_COLUMN_NAMES = {
    "name",
    "start_timecode",
    "video_duration",
    "video_height",
    "video_start_time",
    *SCHEMAS["videos"].names,
    *SCHEMAS["tracks"].names,
}
_NULL_CELL = "NULL"  # clears a stored value, which an empty cell does not


@dataclass
class MetadataSheet:
    rows: dict[str, VideoMetadata] = field(default_factory=dict)  # by key; videos without a row are omitted
    unmatched_rows: list[tuple[int, str]] = field(default_factory=list)  # the line number and the key cell


def read_metadata(
    sheet: storage.PathLike, paths_by_key: Mapping[str, Sequence[str]], preferred_keys: Set[str] = frozenset()
) -> MetadataSheet:
    """Match the rows of `sheet` to videos, as `read_keyed_rows` does. Raise `UsageError` for an unusable file.

    Values stay strings, so 007 and 01/02/2024 are never reinterpreted.
    """
    path = storage.resolve_path(sheet)
    result = MetadataSheet()
    with translate_errors(path):
        for row in read_keyed_rows(path, paths_by_key, preferred_keys, _RESERVED_COLUMN_NAMES):
            if row.key is None:
                result.unmatched_rows.append((row.line_number, row.key_cell))
                continue
            metadata = result.rows.setdefault(row.key, {})
            for name, cell in row.values.items():
                value = None if cell == _NULL_CELL else cell
                if cell and metadata.setdefault(name, value) != value:
                    raise CsvError(
                        f"{row.location}: {row.key_cell} has an earlier row, or an identical copy has a row, "
                        f"with a different {name} (for several programs per video, use --schedule)"
                    )
    return result
