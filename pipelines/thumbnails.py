"""`facetracks thumbnails`: the thumbnails of an index as image files."""

import contextlib

import pyarrow as pa

from facetracks.pipelines.outputs import prepare_output_directory, replace_atomically
from facetracks.transforms import storage
from facetracks.transforms.editing.thumbnails import THUMBNAIL_NAME, THUMBNAILS_SCHEMA, read_thumbnails
from facetracks.transforms.query.database import Index
from facetracks.transforms.query.formatters import format_csv


def thumbnails(
    index: storage.PathLike, output: storage.PathLike, *, where: str | None = None, per_person: bool = False
) -> pa.Table:
    """Update the local directory `output` to contain a JPEG file for each track that `where` selects.

    With `per_person`, write only the best one of each identity, or of each `person_id` without one. Return the rows of
    thumbnails.csv, whose `file` is relative to `output`.
    """
    selected_rows = read_thumbnails(Index(index), where, per_person)
    directory = prepare_output_directory(output, "thumbnails")
    rows = []
    for row in selected_rows:
        path = directory / row["file"]
        path.parent.mkdir(exist_ok=True)
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(row.pop("jpeg"))
        rows.append(row)

    written_paths = {directory / row["file"] for row in rows}
    for path in [*directory.glob("*.jpg"), *directory.glob("*/*.jpg")]:
        if THUMBNAIL_NAME.fullmatch(path.name) and path not in written_paths:
            path.unlink()
            with contextlib.suppress(OSError):  # the directory is not empty
                path.parent.rmdir()
    table = pa.Table.from_pylist(rows, THUMBNAILS_SCHEMA).sort_by("file")
    with replace_atomically(directory / "thumbnails.csv") as temporary_path:
        temporary_path.write_bytes(b"".join(format_csv(table.to_reader())))
    return table
