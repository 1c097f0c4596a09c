"""Classification of input files as video or not."""

import mimetypes
import os
import re

from facetracks.transforms import storage
from facetracks.transforms.execution import worker_pool

_VIDEO_EXTENSION = re.compile(
    r"\.(h?26[45]|3gp|asf|avi|divx|dv|f4v|flv|gxf|hevc|m2ts?|m[24]v|mkv|mov|mp4|mpe?g|mts|mxf|ogv|rm|tr?p|ts|vob|webm"
    r"|wmv|wtv|y4m)$",
    re.IGNORECASE,
)
_NON_VIDEO_MEDIA_TYPES = ("audio/", "image/", "text/")
_PROBE_TIMEOUT_SECONDS = 60


def is_video(path: str, work_directory: str, pool: worker_pool.WorkerPool) -> bool:
    """Return whether to index `path`: by its extension if that is conclusive, otherwise by probing it in `pool`.

    Files in the index's own `work_directory` are not probed. A directory that could not be listed, and a file whose
    probe crashes or times out, count as video so that they are reported as failures instead of being skipped.
    """
    if _VIDEO_EXTENSION.search(path) or os.path.isdir(path):
        return True
    media_type, _ = mimetypes.guess_type(path)
    if media_type and media_type.startswith(_NON_VIDEO_MEDIA_TYPES):
        return False
    if path.endswith(".parquet") or storage.resolve_path(path).startswith(f"{work_directory}/"):
        return False
    contains_video = worker_pool.FunctionReference("contains_video", worker_pool.INDEXING_MODULE)
    try:
        return bool(pool.run(contains_video, path, timeout_seconds=_PROBE_TIMEOUT_SECONDS))
    except worker_pool.WorkerError:
        return True
