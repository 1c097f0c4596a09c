"""Edit lists of segments in source timecode, written through OpenTimelineIO."""

import importlib.util
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.source_file import restore_path
from facetracks.transforms.editing.segments import get_frame_rate, is_drop_frame
from facetracks.transforms.export.clips import Row

EDIT_LIST_NAME = re.compile(r"segments(-[\w.-]+)?\.(edl|otio)")

_TITLE = "facetracks"
_MAX_EDL_EVENTS = 999  # an event number has three digits
_REEL_NAME_LENGTH = 8
_TIMECODE_RATES = (24, 25, 30, 48, 50, 60, *(rate * 1000 / 1001 for rate in (24, 30, 48, 60)))
_VIDEO_EVENT = re.compile(r"^(?P<prefix>(?P<number>\d{3})  \S+ +)V    ", re.MULTILINE)


class EditList(NamedTuple):
    file_name: str
    text: str
    segments: list[Row]


class _TimeBase(NamedTuple):
    rate: float  # one of `_TIMECODE_RATES`
    is_drop_frame: bool


def validate_installation() -> None:
    if not all(map(importlib.util.find_spec, ("opentimelineio", "otio_cmx3600_adapter"))):
        raise UsageError("edit lists need the extra `otio`: pip install '.[otio]'")


def format_otio(segments: list[Row]) -> Iterator[EditList]:
    """Yield one timeline of all `segments`, with a video and an audio track. Each clip has its source's frame rate."""
    import opentimelineio as otio

    if not segments:
        return
    time_base, _ = Counter(map(_get_time_base, segments)).most_common(1)[0]
    timeline = otio.schema.Timeline(_TITLE, global_start_time=_get_record_start(time_base, time_base.rate))
    video_track = otio.schema.Track("V1", kind=otio.schema.TrackKind.Video)
    audio_track = otio.schema.Track("A1", kind=otio.schema.TrackKind.Audio)
    for segment in segments:
        clip = _create_otio_clip(segment)
        audio_track.append(clip.clone() if segment["has_audio"] else otio.schema.Gap(duration=clip.duration()))
        clip.markers.append(otio.schema.Marker(segment["person"], clip.source_range))
        video_track.append(clip)
    timeline.tracks.append(video_track)
    if any(segment["has_audio"] for segment in segments):
        timeline.tracks.append(audio_track)
    yield EditList("segments.otio", otio.adapters.write_to_string(timeline, "otio_json"), segments)


def format_edls(segments: list[Row]) -> Iterator[EditList]:
    """Yield CMX 3600 lists of `segments`. Each has one frame rate and one frame count mode, as the format requires."""
    segments_by_time_base = defaultdict(list)
    for segment in segments:
        segments_by_time_base[_get_time_base(segment)].append(segment)
    for time_base, group in sorted(segments_by_time_base.items()):
        stem = f"segments-{round(time_base.rate, 3):g}fps{'-df' if time_base.is_drop_frame else ''}"
        for number, events in enumerate(map(list, itertools.batched(group, _MAX_EDL_EVENTS)), 1):
            suffix = f"-part{number}" if len(group) > _MAX_EDL_EVENTS else ""
            yield EditList(f"{stem}{suffix}.edl", _format_edl(f"{stem}{suffix}", events, time_base), events)


def _create_otio_clip(segment: Row) -> Any:
    import opentimelineio as otio

    rate = get_frame_rate(segment)
    origin = segment["origin_count"] * segment["frames_per_label"]

    def create_range(start_time: float, end_time: float) -> Any:
        return _create_range(origin + round(start_time * rate), origin + round(end_time * rate), rate)

    path = segment["path"]
    url = path if storage.is_url(path) else Path(restore_path(path)).as_uri()
    reference = otio.schema.ExternalReference(url, create_range(0, segment["video_duration"]))
    source_range = create_range(segment["start_time"], segment["end_time"])
    names = "video_id", "track_ids", "person", "person_id", "identity_id", "start_timecode", "end_timecode"
    metadata = {"facetracks": {name: segment[name] for name in names}}
    return otio.schema.Clip(segment["name"], reference, source_range, metadata)


def _format_edl(title: str, segments: list[Row], time_base: _TimeBase) -> str:
    import opentimelineio as otio

    # The adapter takes 29.97 for drop-frame. Non-drop-frame timecode has the same labels as at 30.
    label_rate = time_base.rate if time_base.is_drop_frame else round(time_base.rate)
    track = otio.schema.Track("V", kind=otio.schema.TrackKind.Video)
    track.append(otio.schema.Gap(duration=_get_record_start(time_base, label_rate)))
    for segment in segments:
        has_same_labels = round(time_base.rate) == round(segment["timecode_rate"])
        scale = 1 if has_same_labels else time_base.rate / segment["timecode_rate"]
        start, end = (round((segment["origin_count"] + segment[name]) * scale) for name in ("start_count", "end_count"))
        reference = otio.schema.ExternalReference(_to_one_line(segment["path"]))
        event = {
            "reel": segment["video_id"][:_REEL_NAME_LENGTH].upper(),
            "comments": [f"PERSON: {_to_one_line(segment['person'])}"],
        }
        source_range = _create_range(start, end, label_rate)
        track.append(otio.schema.Clip(_to_one_line(segment["name"]), reference, source_range, {"cmx_3600": event}))
    events = otio.adapters.write_to_string(otio.schema.Timeline(tracks=[track]), "cmx_3600", rate=label_rate)

    # The adapter writes neither the frame count mode nor audio channels.
    def add_audio_channels(match: re.Match[str]) -> str:
        return f"{match['prefix']}AA/V " if segments[int(match["number"]) - 1]["has_audio"] else match[0]

    mode = "DROP FRAME" if time_base.is_drop_frame else "NON-DROP FRAME"
    text = f"TITLE: {title}\nFCM: {mode}\n\n{_VIDEO_EVENT.sub(add_audio_channels, events)}"
    return text.replace("\n", "\r\n")


def _get_time_base(segment: Row) -> _TimeBase:
    """Return the nearest rate that timecode has. A rate such as 15 or 100 gets one that is a multiple or divisor."""
    rate = segment["timecode_rate"]

    def get_distance(candidate: float) -> tuple[float, float]:
        ratio = max(rate, candidate) / min(rate, candidate)
        return round(abs(ratio / round(ratio) - 1), 4), ratio

    nearest_rate = min(_TIMECODE_RATES, key=get_distance)
    if is_drop_frame(segment) and round(nearest_rate) % 30 == 0:  # also if the file declares exactly 30
        return _TimeBase(round(nearest_rate) * 1000 / 1001, is_drop_frame=True)
    return _TimeBase(nearest_rate, is_drop_frame=False)


def _get_record_start(time_base: _TimeBase, rate: float) -> Any:
    import opentimelineio as otio

    return otio.opentime.from_timecode("01:00:00;00" if time_base.is_drop_frame else "01:00:00:00", rate)


def _create_range(start_frame: int, end_frame: int, rate: float) -> Any:
    """Return a range of at least one frame."""
    from opentimelineio import opentime

    duration = max(end_frame - start_frame, 1)
    return opentime.TimeRange(opentime.RationalTime(start_frame, rate), opentime.RationalTime(duration, rate))


def _to_one_line(text: str) -> str:
    """Replace line breaks and control characters, after which a user's text would be read as an event."""
    return "".join(character if character.isprintable() else " " for character in text)
