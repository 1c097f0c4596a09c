"""Parses HLS playlists (RFC 8216) into plain values. URLs may contain tokens, so no repr or message shows them."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, urljoin, urlsplit

import m3u8

from facetracks.transforms.live.block import StreamInterruptedError
from facetracks.transforms.video.container import UnreadableVideoError

type Entry = dict[str, Any]  # a part of the output of `m3u8.parse`

_MAX_VARIANT_HEIGHT = 1080  # a larger variant is selected only if there is no other video
_AUDIO_CODECS = ("mp4a", "ac-3", "ec-3", "ac-4", "opus", "flac")
_LANGUAGE_TAG = re.compile(r"[A-Za-z]{2,3}(-[A-Za-z0-9]{2,8}){0,2}")
_QUOTED_ATTRIBUTE = re.compile(r'([A-Z-]+)="([^"]*)"')
_VARIABLE_REFERENCE = re.compile(r"\{\$([\w-]+)\}")
_IV_BYTES = 16


@dataclass(frozen=True, slots=True, repr=False)
class Resource:
    """A segment's data, or its initialization section."""

    url: str
    byte_range: range | None
    key_url: str | None = None  # of its AES-128 key
    iv: bytes = b""
    has_unsupported_encryption: bool = False


@dataclass(frozen=True, slots=True)
class Segment:
    number: int  # the media sequence number
    discontinuity_number: int
    start_seconds: float  # from the start of the playlist
    duration: float
    wall_time: float | None  # Unix time, from PROGRAM-DATE-TIME
    is_gap: bool
    media: Resource
    init_section: Resource | None

    @property
    def demuxer_key(self) -> tuple[object, ...]:
        """Equal for segments that one demuxer can read. The query of a URL is ignored: it may be a changing token."""
        if self.init_section is None:
            return ()
        return self.init_section.url.partition("?")[0], self.init_section.byte_range


@dataclass(frozen=True)
class MediaPlaylist:
    target_duration: float
    numbers: range  # of `segments`
    segments: tuple[Segment, ...]
    first_discontinuity_number: int  # before any tag on the first segment
    has_ended: bool

    @property
    def duration(self) -> float:
        return self.segments[-1].start_seconds + self.segments[-1].duration if self.segments else 0.0

    def get_segment(self, number: int) -> Segment | None:
        return self.segments[number - self.numbers.start] if number in self.numbers else None

    def follows_discontinuity(self, segment: Segment) -> bool:
        previous = self.get_segment(segment.number - 1)
        previous_number = previous.discontinuity_number if previous else self.first_discontinuity_number
        return segment.discontinuity_number != previous_number

    def find_number(self, seconds: float) -> int:
        """Return the number of the segment at `seconds` from the start, extrapolated if that is outside the list."""
        if seconds < 0:
            return self.numbers.start + math.floor(seconds / self.target_duration)
        if seconds >= self.duration:
            return self.numbers.stop + math.floor((seconds - self.duration) / self.target_duration)
        return max(segment.number for segment in self.segments if segment.start_seconds <= seconds)

    def convert_wall_time(self, wall_time: float) -> float | None:
        """Return the seconds from the start at the Unix time `wall_time`, or None if the playlist has no dates."""
        offsets = [
            (wall_time - segment.wall_time, segment) for segment in self.segments if segment.wall_time is not None
        ]
        if not offsets:
            return None
        # Dates can jump, so the nearest segment is the reference.
        offset, segment = min(offsets, key=lambda pair: abs(pair[0] - pair[1].duration / 2))
        if segment is not self.segments[-1]:
            offset = min(offset, segment.duration)
        if segment is not self.segments[0]:
            offset = max(offset, 0)
        return segment.start_seconds + offset


@dataclass(frozen=True)
class AudioRendition:
    url: str | None = field(repr=False)  # None if the audio is in the variant's own segments
    language: str | None
    is_default: bool
    is_description: bool


@dataclass(frozen=True)
class Variant:
    url: str = field(repr=False)
    rank: tuple[int, float]  # higher is better, and backups of a variant have the same rank
    audio_renditions: tuple[AudioRendition, ...]


@dataclass(frozen=True)
class MultivariantPlaylist:
    variants: tuple[Variant, ...]  # those with video, the best first
    variables: Mapping[str, str] = field(repr=False)


def is_playlist(prefix: bytes) -> bool:
    """Return whether a response that starts with `prefix` is an M3U playlist, with or without a byte order mark."""
    return prefix.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"#")


def parse_playlist(
    data: bytes, url: str, importable_variables: Mapping[str, str] = {}
) -> MediaPlaylist | MultivariantPlaylist:
    """Parse the playlist that `url` returned after redirects. `importable_variables` are its parent playlist's."""
    text, variables = _substitute_variables(data.decode("utf-8-sig", "replace"), url, importable_variables)
    try:
        content = m3u8.parse(text, custom_tags_parser=_parse_encryption_tag)
        if content["playlists"]:
            return MultivariantPlaylist(_build_variants(content, url), variables)
        if content.get("targetduration", 0) > 0:
            return _build_media_playlist(content, url)
    except ValueError, KeyError, IndexError, TypeError, OverflowError:
        raise StreamInterruptedError("the playlist cannot be parsed") from None
    if content["segments"]:
        raise UnreadableVideoError(
            "the URL is a list of channels or files, not an HLS playlist: pass one of the URLs in it"
        )
    raise StreamInterruptedError("the playlist is empty")


def _substitute_variables(text: str, url: str, importable_variables: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Apply the EXT-X-DEFINE tags in `text`. Return the result and the variables."""
    query = dict(parse_qsl(urlsplit(url).query.replace("+", "%2B")))  # only percent-decoding applies
    variables: dict[str, str] = {}
    lines = []
    try:
        for line in map(str.strip, text.splitlines()):
            if line.startswith("#EXT-X-DEFINE:"):
                match dict(_QUOTED_ATTRIBUTE.findall(line)):
                    case {"NAME": name, "VALUE": value}:
                        variables[name] = value
                    case {"IMPORT": name}:
                        variables[name] = importable_variables[name]
                    case {"QUERYPARAM": name}:
                        variables[name] = query[name]
            elif line.startswith("#EXT-X-") or not line.startswith("#"):
                lines.append(_VARIABLE_REFERENCE.sub(lambda reference: variables[reference[1]], line))
            else:
                lines.append(line)
    except KeyError:
        raise UnreadableVideoError("the playlist uses a variable that has no value (EXT-X-DEFINE)") from None
    return "\n".join(lines), variables


def _parse_encryption_tag(line: str, line_number: int, content: Entry, state: Entry) -> bool:
    """Keep what `m3u8.parse` would lose about keys. Return whether it must skip `line`."""
    key = state["current_key"]
    if line.startswith("#EXT-X-MAP"):
        content.setdefault("segment_map_keys", []).append(key)  # a later key does not apply to this section
    elif line.startswith("#EXT-X-KEY") and key and _is_open_key(key):
        # The same segments may also be offered through a DRM system.
        return bool(dict(_QUOTED_ATTRIBUTE.findall(line)).get("KEYFORMAT", "identity") != "identity")
    return False


def _is_open_key(key: Entry) -> bool:
    return bool(key.get("method") == "AES-128" and key.get("keyformat", "identity") == "identity")


def _build_media_playlist(content: Entry, url: str) -> MediaPlaylist:
    first_number = content["media_sequence"] or 0
    segments = tuple(_build_segments(content, url, first_number))
    numbers = range(first_number, first_number + len(segments))
    discontinuity_number = content.get("discontinuity_sequence", 0)
    return MediaPlaylist(content["targetduration"], numbers, segments, discontinuity_number, content["is_endlist"])


def _build_segments(content: Entry, url: str, first_number: int) -> Iterator[Segment]:
    entries = [entry for entry in content["segments"] if entry.get("uri")]  # one without is still being written
    start_times = list(itertools.accumulate((entry.get("duration", 0.0) for entry in entries), initial=0.0))
    keys_by_map_id = dict(zip(map(id, content["segment_map"]), content.get("segment_map_keys", [])))
    # The Unix time of the playlist's start, by each date. The first one also applies to the segments before it.
    wall_offsets = {
        index: _to_unix_time(entry["program_date_time"]) - start_times[index]
        for index, entry in enumerate(entries)
        if "program_date_time" in entry
    }
    wall_offset = next(iter(wall_offsets.values()), None)
    discontinuity_number = content.get("discontinuity_sequence", 0)
    byte_range = None
    for index, entry in enumerate(entries):
        number = first_number + index
        wall_offset = wall_offsets.get(index, wall_offset)
        discontinuity_number += entry["discontinuity"]
        byte_range = _parse_byte_range(entry.get("byterange"), byte_range)
        init_section = None
        if section := entry.get("init_section"):
            section_range = _parse_byte_range(section.get("byterange"))
            init_section = _build_resource(url, section["uri"], section_range, keys_by_map_id[id(section)], number)
        yield Segment(
            number=number,
            discontinuity_number=discontinuity_number,
            start_seconds=start_times[index],
            duration=entry.get("duration", 0.0),
            wall_time=None if wall_offset is None else wall_offset + start_times[index],
            is_gap=bool(entry["gap_tag"]),
            media=_build_resource(url, entry["uri"], byte_range, entry.get("key"), number),
            init_section=init_section,
        )


def _build_resource(base_url: str, uri: str, byte_range: range | None, key: Entry | None, number: int) -> Resource:
    """Describe `uri`. If `key` has no IV, the media sequence number `number` is the IV."""
    url = urljoin(base_url, uri)
    if not key or key["method"] == "NONE":
        return Resource(url, byte_range)
    if not _is_open_key(key):
        return Resource(url, byte_range, has_unsupported_encryption=True)
    iv = int(key["iv"], 16) if "iv" in key else number
    return Resource(url, byte_range, urljoin(base_url, key["uri"]), iv.to_bytes(_IV_BYTES))


def _to_unix_time(date: datetime) -> float:
    """A date without a zone is in UTC, and not in this machine's zone."""
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _parse_byte_range(text: str | None, previous: range | None = None) -> range | None:
    """Parse `LENGTH[@OFFSET]`. Without an offset, the range follows `previous`."""
    if not text:
        return None
    length, _, offset = text.partition("@")
    default_start = previous.stop if previous else 0
    start = int(offset) if offset else default_start
    return range(start, start + int(length))


def _build_variants(content: Entry, url: str) -> tuple[Variant, ...]:
    entries = content["playlists"]
    video_entries = [entry for entry in entries if not _is_audio_only(entry["stream_info"])]
    variants = []
    for entry in video_entries or entries:
        attributes = entry["stream_info"]
        renditions = tuple(
            _build_audio_rendition(media, url)
            for media in content["media"]
            if media.get("type") == "AUDIO" and media.get("group_id") == attributes.get("audio")
        )
        variants.append(Variant(urljoin(url, entry["uri"]), _rank_variant(attributes), renditions))
    return tuple(sorted(variants, key=lambda variant: variant.rank, reverse=True))


def _build_audio_rendition(media: Entry, base_url: str) -> AudioRendition:
    language = media.get("language", "")
    return AudioRendition(
        url=urljoin(base_url, media["uri"]) if media.get("uri") else None,
        language=language if _LANGUAGE_TAG.fullmatch(language) and language != "und" else None,  # it is stored
        is_default=media.get("default") == "YES",
        is_description="describes-video" in media.get("characteristics", "") or language.lower() in ("nar", "qad"),
    )


def _rank_variant(attributes: Entry) -> tuple[int, float]:
    """Return a sort key that prefers height, then bandwidth.

    Oversized variants rank just above those without a resolution, which may be audio only, and the one with the
    lowest bandwidth is preferred among them.
    """
    height = int(attributes.get("resolution", "0x0").strip('"').partition("x")[2])
    bandwidth = attributes.get("bandwidth", 0)
    if height > _MAX_VARIANT_HEIGHT:
        return 1, -bandwidth
    return height, bandwidth


def _is_audio_only(attributes: Entry) -> bool:
    return all(codec.strip().lower().startswith(_AUDIO_CODECS) for codec in attributes.get("codecs", "").split(","))
