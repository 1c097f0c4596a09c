"""Find and read the caption files beside a video."""

import contextlib
import logging
import mimetypes
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from facetracks.transforms import storage
from facetracks.transforms.captions.cues import CaptionFormatError, ParsedCaptions, Transcript, normalize_cues
from facetracks.transforms.captions.languages import is_major_language, normalize_language
from facetracks.transforms.captions.subtitles import parse_ass, parse_subtitles
from facetracks.transforms.captions.whisper import parse_whisper_json

MAX_BYTES = 200_000_000
EXTENSION_PATTERN = r"\.(?:srt|vtt|json|ass|ssa|ttml|dfxp|itt|xml|scc|stl)"
NAME_SEPARATOR_PATTERN = r"[._ -]"
_ROLES = "sdh|cc|words|forced|default|full|hoh|captions|subs|subtitles|auto|whisper"
# What may follow the video's name, with or without its extension: a language, roles, and the format.
_SUFFIX_PATTERN = (
    rf"(?:{NAME_SEPARATOR_PATTERN}(?:{_ROLES}))*"
    rf"(?:(?P<separator>{NAME_SEPARATOR_PATTERN}| - | [(\[])"
    r"(?P<language>[^\W\d_]{2,}(?:[-_][a-z0-9]{2,8}){0,2}?)[)\]]?"
    rf"(?:{NAME_SEPARATOR_PATTERN}(?:{_ROLES}|hi))*)?"
    rf"{EXTENSION_PATTERN}"
)
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{2,8})?", re.IGNORECASE)
_UNDECLARED_ENCODING_EXTENSIONS = (".srt", ".vtt", ".ass", ".ssa")
_TTML_ROOT = re.compile(r"<(?:\w+:)?tt\s")
_COMMON_SUFFIXES = (".srt", ".vtt", ".json", ".en.srt", ".en.vtt", ".en.json")  # probed if a listing fails


@dataclass(frozen=True)
class SidecarFile:
    path: str
    language: str | None  # from the file name
    size: int  # bytes
    modified: float  # seconds since 1970
    error: str | None = None  # set on the placeholder for the files that a failed listing would have found

    @property
    def name(self) -> str:
        return storage.redact_path(self.path).rpartition("/")[2]

    @property
    def is_json(self) -> bool:
        return self.path.lower().endswith(".json")


def find_sidecar_files(video_path: str) -> tuple[SidecarFile, ...]:
    """Return the caption files whose names derive from `video_path`.

    If the directory cannot be listed, look for the most common names. A failure other than a denial then adds a file
    with an `error`.
    """
    stem, _ = os.path.splitext(video_path)
    try:
        return _select_sidecar_files(video_path, storage.list_by_prefix(stem))
    except OSError as error:
        files = _select_sidecar_files(video_path, _probe_paths(video_path))
        if isinstance(error, PermissionError):
            return files
        message = f"cannot list the caption files: {storage.format_error(error, stem)}"
        return (*files, SidecarFile(f"{stem}.*", None, 0, 0.0, message))


def can_list_sidecar_files(video_path: str) -> bool:
    """Return whether a file that `find_sidecar_files` omits is known not to exist."""
    try:
        storage.list_by_prefix(os.path.splitext(video_path)[0])
    except OSError:
        return False
    return True


def _probe_paths(video_path: str) -> list[str]:
    """Return the sorted paths of the caption files that can be found without a listing."""
    stem, _ = os.path.splitext(video_path)
    paths = []
    for path in sorted({prefix + suffix for prefix in (stem, video_path) for suffix in _COMMON_SUFFIXES}):
        with contextlib.suppress(OSError):  # without permission to list, S3 answers 403 for a missing object
            storage.stat_file(path)
            paths.append(path)
    return paths


def _select_sidecar_files(video_path: str, paths: Iterable[str]) -> tuple[SidecarFile, ...]:
    """Return the caption files of `video_path` among `paths`, which all start with its stem."""
    stem, extension = os.path.splitext(video_path)
    suffix_regex = re.compile(f"(?:{re.escape(extension)})?{_SUFFIX_PATTERN}", re.IGNORECASE)
    matches = {path: suffix_regex.fullmatch(path[len(stem) :]) for path in paths}
    # news.pm.srt belongs to news.pm.mp4 if that exists, and not to news.mp4.
    other_videos = (path for path, match in matches.items() if not match and _may_be_video(path))
    other_stems = {os.path.splitext(path)[0] for path in other_videos} - {stem, video_path}
    other_prefixes = tuple(other_stem + separator for other_stem in other_stems for separator in "._")
    files = []
    for path, match in matches.items():
        if not match or path.startswith(other_prefixes) or not _is_caption_suffix(match):
            continue
        try:
            size, modified = storage.stat_file(path)
        except OSError:
            size, modified = 0, 0.0  # `read_transcript` reports the cause
        files.append(SidecarFile(path, match["language"], size, modified))
    return tuple(files)


def _is_caption_suffix(match: re.Match[str]) -> bool:
    """Return whether the word that `match` takes for a language is one. After a dot, any short code is."""
    language = match["language"]
    if language is None or (match["separator"] == "." and _LANGUAGE_CODE.fullmatch(language)):
        return True
    return is_major_language(language)


def _may_be_video(path: str) -> bool:
    media_type = mimetypes.guess_file_type(path)[0] or ""
    return not media_type.startswith(("text/", "image/", "audio/")) or path.lower().endswith((".ts", ".mts"))


def read_transcript(file: SidecarFile, encoding: str | None = None) -> Transcript:
    """Parse `file`. Raise `ValueError` if it is malformed or too large, and `OSError` if it cannot be read.

    Malformed cues are skipped with a warning, unless they are the majority.
    """
    if file.error:
        raise OSError(file.error)
    captions = _parse_file(file.path, encoding, normalize_language(file.language))
    cues = [cue for cue in captions.cues if cue.end >= cue.start]
    total_count = len(captions.cues) + captions.malformed_count
    if malformed_count := total_count - len(cues):
        message = f"{malformed_count} of {total_count} cues are malformed or end before they start"
        if malformed_count > len(cues):
            raise CaptionFormatError(message)
        logging.getLogger(__name__).warning("%s: %s, and are skipped", storage.redact_path(file.path), message)
    normalized_cues = tuple(normalize_cues(cues, captions.is_roll_up))
    return Transcript(file.name, file.language or captions.language, normalized_cues, captions.timecode_format)


def _parse_file(path: str, encoding: str | None, language: str | None) -> ParsedCaptions:
    extension = os.path.splitext(path)[1].lower()
    if extension == ".stl":
        from facetracks.transforms.captions.broadcast_formats import parse_stl

        return parse_stl(storage.read_limited_bytes(path, MAX_BYTES))
    # JSON is always Unicode, and XML declares its encoding.
    encoding = encoding if extension in _UNDECLARED_ENCODING_EXTENSIONS else None
    text = storage.read_text(path, MAX_BYTES, encoding, language)
    if extension == ".json":
        return parse_whisper_json(text)
    if extension in (".srt", ".vtt"):
        return parse_subtitles(text)
    if extension in (".ass", ".ssa"):
        return parse_ass(text)
    if extension == ".xml" and not _TTML_ROOT.search(text):  # such as a camera's metadata
        return ParsedCaptions([])
    from facetracks.transforms.captions.broadcast_formats import parse_scc, parse_ttml

    return parse_scc(text) if extension == ".scc" else parse_ttml(text)
