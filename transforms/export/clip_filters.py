"""Filters that reject single clips after segmentation: by language, and by an SQL condition."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from facetracks.transforms.captions.languages import normalize_language
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.export.clips import CLIPS_SCHEMA, Clip, Row
from facetracks.transforms.export.options import ALL_LANGUAGES, ExportOptions

OTHER_LANGUAGE_REASON = "in another language"
CLIP_WHERE_REASON = "not matched by --clip-where"
COVERED_MOUTH_REASON = "mouth covered"

# The columns of `clips` that depend on which clips are selected.
_UNDECIDED_COLUMNS = ("status", "reason", "split", "video_file", "sound_file")


def find_other_language_clips(clips: Sequence[Clip], options: ExportOptions) -> set[str | None]:
    """Return the ids of the `clips` that are not in one of the languages of `options`.

    If it names none, return those whose text is in a known language other than the one with the most frames.
    """
    if options.language == ALL_LANGUAGES:
        return set()
    if options.language:
        languages = set(map(normalize_language, options.language_tags))
        return {clip.clip_id for clip in clips if clip.language not in languages}
    clips = [clip for clip in clips if clip.text and clip.language]
    frame_counts = dict.fromkeys(sorted({str(clip.language) for clip in clips}), 0)
    for clip in clips:
        frame_counts[str(clip.language)] += clip.frame_count
    main_language = max(frame_counts, key=frame_counts.__getitem__, default=None)
    return {clip.clip_id for clip in clips if clip.language != main_language}


def find_unmatched_clips(rows: Iterable[Row], condition: str) -> set[str | None]:
    """Return the `clip_id` of each of `rows` of `clips` for which the SQL `condition` is not true."""
    from facetracks.transforms.query.connection import create_connection, execute_query, format_duckdb_error

    connection = create_connection()
    connection.register("clips", pa.Table.from_pylist(list(rows), CLIPS_SCHEMA).drop_columns(_UNDECIDED_COLUMNS))
    # The line break ends any trailing comment in `condition`.
    query = f"SELECT clip_id FROM clips WHERE ({condition}\n) IS NOT TRUE"
    batches = execute_query(
        connection, query, {}, lambda error: UsageError(f"clip_where: {format_duckdb_error(error)}")
    )
    return set(batches.read_all()["clip_id"].to_pylist())
