"""`index --metadata`: matches a sheet to the videos of an index, and stores its columns."""

from collections import defaultdict

from facetracks.transforms import storage
from facetracks.transforms.indexing.file_state import FileResult
from facetracks.transforms.inputs.metadata import MetadataSheet, read_metadata
from facetracks.transforms.tables.catalog import Catalog, load_catalog
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.metadata_table import write_metadata


def match_metadata(sheet: storage.PathLike, catalog: Catalog, results: list[FileResult]) -> MetadataSheet:
    """Return the rows of `sheet` by source id, or by video_id for one program of a file."""
    return read_metadata(sheet, *collect_video_names(catalog, results))


def collect_video_names(catalog: Catalog, results: list[FileResult]) -> tuple[dict[str, list[str]], set[str]]:
    """Return the names by which a sheet may refer to each source id or video_id, and the ids of the job's inputs.

    A path stands for the recording that is there now. If a name is ambiguous, the job's inputs go first.
    """
    ids_by_name: dict[str, str] = {}
    for source in catalog.sources.values():
        ids_by_name |= {video_id: video_id for video_id in source.video_ids}
        ids_by_name |= dict.fromkeys(source.link_paths, source.id)
        for path, _, _ in source.locations:
            ids_by_name[path] = next(iter(catalog.find_by_path(path)), source).id
    input_ids = {result.path: result.source_id for result in results if result.source_id}
    names_by_id = defaultdict(list)
    for name, source_id in (ids_by_name | input_ids).items():
        names_by_id[source_id].append(name)
    return names_by_id, set(input_ids.values())


def attach_metadata(
    sheet: storage.PathLike, index_directory: IndexDirectory, results: list[FileResult]
) -> MetadataSheet:
    """Merge `sheet` into the index, and return it as `match_metadata` does."""
    catalog = load_catalog(index_directory)
    matched = match_metadata(sheet, catalog, results)
    metadata_by_video_id = {
        video_id: matched.rows.get(source.id, {}) | matched.rows.get(video_id, {})
        for source in catalog.sources.values()
        for video_id in source.video_ids
        if source.id in matched.rows or video_id in matched.rows
    }
    with index_directory.commit_log.lock():
        write_metadata(index_directory.path, metadata_by_video_id)
    return matched
