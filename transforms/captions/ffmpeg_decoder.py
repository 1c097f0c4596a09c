"""Cues from FFmpeg's subtitle decoders, which all output ASS events."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av

from facetracks.transforms.captions.cues import Cue
from facetracks.transforms.captions.markup import parse_ass_cue, parse_html_cue

_ASS_FIELDS_BEFORE_TEXT = 8
_ASS_NAME_INDEX = 3


def decode_cues(codec: Any, packet: av.Packet[Any], time: float, duration_seconds: float = 0.0) -> Iterator[Cue]:
    """Yield the cue that `packet` completes, if any. `time` and `duration_seconds` apply if the decoder gives none."""
    with suppress(av.FFmpegError):
        if subtitles := codec.decode2(packet):
            start = time if subtitles.pts is None else subtitles.pts / av.time_base
            end = start + (subtitles.end_display_time / 1000 or duration_seconds)
            events = [
                subtitle.ass.decode(errors="replace").split(",", _ASS_FIELDS_BEFORE_TEXT) for subtitle in subtitles
            ]
            text = "\n".join(fields[-1] for fields in events)
            if codec.name == "mov_text":  # usually converted from SRT, with its tags and backslashes as they were
                yield parse_html_cue(start, end, text)
            else:
                name = events[0][_ASS_NAME_INDEX] if events and len(events[0]) > _ASS_FIELDS_BEFORE_TEXT else None
                yield parse_ass_cue(start, end, text, name or None)
