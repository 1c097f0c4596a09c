"""`index --schedule`: matches a schedule to the videos of an index, and stores its entries."""

from facetracks.pipelines.metadata import collect_video_names
from facetracks.transforms import storage
from facetracks.transforms.indexing.file_state import FileResult
from facetracks.transforms.inputs.csv_reader import translate_errors
from facetracks.transforms.inputs.schedule import ScheduleRow, ScheduleSheet, read_schedule
from facetracks.transforms.tables.catalog import Catalog, load_catalog
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.schedule_table import write_schedule


def match_schedule(sheet: storage.PathLike, catalog: Catalog, results: list[FileResult]) -> ScheduleSheet:
    """Return the rows of `sheet` by source id, or by video_id for one program of a file."""
    return read_schedule(sheet, *collect_video_names(catalog, results))


def attach_schedule(
    sheet: storage.PathLike, index_directory: IndexDirectory, results: list[FileResult]
) -> ScheduleSheet:
    """Replace the entries of the videos that `sheet` names, and return it as `match_schedule` does.

    The rows of a video without frames have no times to refer to, and are returned as unmatched.
    """
    from facetracks.transforms.inputs.schedule_times import Video, resolve_entries  # imports DuckDB

    catalog = load_catalog(index_directory)
    matched = match_schedule(sheet, catalog, results)
    source_ids = [key for key, source in catalog.sources.items() if matched.rows.keys() & {key, *source.video_ids}]
    schedules: list[tuple[Video, list[ScheduleRow]]] = []
    used_keys = set()
    is_remote = storage.is_url(index_directory.path)
    for source_id, videos in storage.map_concurrently(index_directory.read_video_rows, source_ids, is_remote).items():
        for video in videos:
            key = video["video_id"] if video["video_id"] in matched.rows else source_id
            if key in matched.rows and video["frames"]:
                schedules.append((video, matched.rows[key]))
                used_keys.add(key)
    for key in matched.rows.keys() - used_keys:
        matched.unmatched_rows += [(row.source.line_number, row.source.key_cell) for row in matched.rows.pop(key)]
    with translate_errors(matched.path):
        entries_by_video_id = resolve_entries(schedules)
    with index_directory.commit_log.lock():
        write_schedule(index_directory.path, entries_by_video_id)
    return matched
