"""Writes the report: the page, its static assets, its data files and, optionally, proxies of the videos."""

import logging
import os
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

from facetracks.pipelines.outputs import prepare_output_directory
from facetracks.pipelines.report.data_files import DataDirectory, compute_name, delete_stale_files, write_text
from facetracks.pipelines.report.people import update_people
from facetracks.pipelines.report.proxies import write_proxies
from facetracks.pipelines.report.shards import Shard, partition_sources, update_shard
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.execution.worker_pool import get_cpu_count
from facetracks.transforms.export.clips import Row
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.tables.metadata_table import read_stored_metadata
from facetracks.transforms.tables.reader import IndexReader

_PAGE_NAME = "index.html"
_DATA_PROGRESS_FRACTION = 0.02  # of a job that also writes proxies

_logger = logging.getLogger(__name__)


def report(
    index: storage.PathLike,
    output: storage.PathLike,
    *,
    proxies: bool = False,
    processes: int | None = None,
    progress: Callable[[float], object] | None = None,
    on_failure: Callable[[str, str], object] | None = None,
) -> str:
    """Write a report of `index` to the local directory `output`, and return the path of its HTML page.

    With `proxies`, `processes` workers write a playable copy of each video that has none. The data files and proxies
    of unchanged videos are reused. `progress` receives the fraction of the job that is done. `on_failure` receives the
    source path and error message of each proxy that fails; by default they are logged.
    """
    if processes is not None and processes < 1:
        raise UsageError(f"processes must be at least 1, got {processes}")
    progress = progress or (lambda fraction: None)
    reader = IndexReader(index)
    output_directory = prepare_output_directory(output, "report")
    proxy_directory = output_directory / "proxies"
    proxy_directory.mkdir(exist_ok=True)
    with lock_directory(os.fspath(output_directory / ".work")):
        data_directory = DataDirectory(output_directory / "data")
        data_fraction = _DATA_PROGRESS_FRACTION if proxies else 1
        source_ids_by_shard = partition_sources(reader.list_source_ids())
        shards = []
        for source_ids in source_ids_by_shard:
            shards.append(update_shard(reader, source_ids, data_directory))
            progress(data_fraction * len(shards) / len(source_ids_by_shard))
        entries = [entry for shard in shards for entry in shard.videos]
        overview = _build_overview(reader, shards, data_directory)
        overview["has_proxies"] = proxies or any(proxy_directory.iterdir())

        # The page comes before the proxies, so that it is usable meanwhile, and it finds each proxy by itself.
        _write_page(output_directory, data_directory.write_data(overview))
        data_directory.delete_unused_files()
        delete_stale_files(proxy_directory, {entry["proxy"] for entry in entries})
        if proxies:
            _add_proxies(
                reader,
                entries,
                proxy_directory,
                processes or get_cpu_count(),
                lambda fraction: progress(data_fraction + (1 - data_fraction) * fraction),
                on_failure or (lambda path, message: _logger.warning("No proxy for %s: %s", path, message)),
            )
    return os.fspath(output_directory / _PAGE_NAME)


def _build_overview(reader: IndexReader, shards: list[Shard], data_directory: DataDirectory) -> dict[str, Any]:
    """Return the data that every page needs. `videos` and `metadata` have one list of values per column."""
    entries: list[Row] = [entry | {"shard": index} for index, shard in enumerate(shards) for entry in shard.videos]
    entries.sort(key=lambda entry: (entry["path"], entry["video_id"]))
    metadata_by_video = read_stored_metadata(reader.path)
    metadata_rows = [metadata_by_video.get(entry["video_id"], {}) for entry in entries]
    metadata_names = next(filter(None, metadata_rows), {})
    return {
        "index_path": storage.redact_path(reader.path),
        "videos": {name: [entry[name] for entry in entries] for name in next(iter(entries), {"video_id": None})},
        "metadata": [[name, [row.get(name) or "" for row in metadata_rows]] for name in metadata_names],
        "caption_files": [shard.captions_name for shard in shards if shard.captions_name],
        "people": update_people(reader.path, shards, data_directory),
    }


def _write_page(output_directory: Path, overview_name: str) -> None:
    """Copy the static files, and then the page, whose URLs change with their content so that no cached one is used."""
    texts = {file.name: file.read_text("utf-8") for file in files(__package__).joinpath("static").iterdir()}
    template = texts.pop(_PAGE_NAME)
    for name, text in texts.items():
        write_text(output_directory / name, text)
    page = template.replace("{version}", compute_name(sorted(texts.items()))).replace("{overview}", overview_name)
    write_text(output_directory / _PAGE_NAME, page)


def _add_proxies(
    reader: IndexReader,
    entries: list[Row],
    directory: Path,
    worker_count: int,
    progress: Callable[[float], object],
    on_failure: Callable[[str, str], object],
) -> None:
    existing_names = set(os.listdir(directory))
    pending_entries = [entry for entry in entries if entry["proxy"] and entry["proxy"] not in existing_names]
    if not pending_entries:
        progress(1)
        return
    total_seconds = sum(entry["duration"] for entry in pending_entries)
    completed_seconds = 0.0
    for entry, error_message in write_proxies(reader, pending_entries, directory, worker_count):
        if error_message:
            on_failure(entry["path"], error_message)
        completed_seconds += entry["duration"]
        progress(min(completed_seconds / total_seconds, 1))
