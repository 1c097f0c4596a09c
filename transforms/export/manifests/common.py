"""Helpers that the manifests of several formats share."""

import json
import re
from collections.abc import Iterable, Iterator

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.options import SPLITS

type FileContents = Iterable[bytes]  # may be lazy, so that only one large file is in memory at a time
type Files = Iterator[tuple[str, FileContents]]  # paths, relative to the corpus, and their contents

UNTRANSCRIBED_DIRECTORY = "untranscribed"  # contains the manifests of the clips without text

# By format, the characters that its loader misreads in an absolute path. Surrogates stand for bytes that are not UTF-8.
_UNREADABLE_PATH_CHARACTERS = {
    "av-hubert": (r"[:\t\r\n\ud800-\udfff]", "AV-HuBERT"),
    "syncnet": (r"[\s\ud800-\udfff]", "syncnet_trainer"),
}
# The source's absolute path, and the columns that are constant or that the manifest itself replaces.
_NON_METADATA_COLUMNS = ("path", "status", "reason", "video_file", "sound_file")


def group_by_split(clips: list[Row], *, has_text: bool) -> dict[str, list[Row]]:
    """Return, for every split, those of its `clips` that have text, or those that have none."""
    selected_clips = [clip for clip in clips if bool(clip["text"]) == has_text]
    return {split: [clip for clip in selected_clips if clip["split"] == split] for split in SPLITS}


def encode_lines(lines: Iterable[object]) -> FileContents:
    return ["".join(f"{line}\n" for line in lines).encode()]


def encode_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def get_flat_id(clip: Row) -> str:
    """Return the id of `clip` without its slash, for libraries that derive file names from ids."""
    return str(clip["clip_id"]).replace("/", "_")


def get_metadata(clip: Row) -> Row:
    return {column: value for column, value in clip.items() if column not in _NON_METADATA_COLUMNS}


def get_loader_path(corpus: Corpus, relative_path: str) -> str:
    """Return an absolute path, or `relative_path` in a remote `corpus`, since the loaders cannot open a URL."""
    return relative_path if storage.is_url(corpus.path) else corpus.get_full_path(relative_path)


def validate_loader_path(corpus: Corpus) -> None:
    """Raise `UsageError` if the loader of the format would misread the result of `get_loader_path`."""
    if corpus.options.format not in _UNREADABLE_PATH_CHARACTERS:
        return
    pattern, loader_name = _UNREADABLE_PATH_CHARACTERS[corpus.options.format]
    if match := re.search(pattern, get_loader_path(corpus, "")):
        raise UsageError(
            f"output {corpus.path!r} contains {match[0]!r}, which {loader_name} misreads in a path: "
            "use another directory"
        )
