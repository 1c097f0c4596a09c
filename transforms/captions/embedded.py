"""Read the subtitle streams of a video file."""

import logging
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from facetracks.transforms import storage
from facetracks.transforms.captions.cea608 import CODE_BYTES, DECODER_NAME, Cea608Decoder
from facetracks.transforms.captions.cues import Cue, Transcript, normalize_cues
from facetracks.transforms.captions.ffmpeg_decoder import decode_cues
from facetracks.transforms.captions.markup import parse_html_cue

# Their packets contain the cue's text. FFmpeg's conversion to ASS would drop voices, and text that resembles a tag.
_HTML_DECODERS = ("srt", "subrip", "webvtt")


class SubtitleStreamReader:
    """Collect the cues of a file's text subtitle streams from its packets. Bitmap subtitles are ignored."""

    def __init__(self, container: InputContainer) -> None:
        streams: list[Any] = [
            stream for stream in container.streams.subtitles if stream.cctx and stream.cctx.codec.text_sub
        ]
        self._streams = {stream.index: stream for stream in sorted(streams, key=_rank_subtitle_stream)}
        self._cues: dict[int, list[Cue]] = {index: [] for index in self._streams}
        self._cea_608_decoders = {
            stream.index: Cea608Decoder() for stream in streams if stream.cctx.name == DECODER_NAME
        }
        self._end_time = 0.0

    def add_packet(self, packet: av.Packet[Any]) -> None:
        stream = self._streams.get(packet.stream_index)
        if stream is None or packet.pts is None:
            return
        stream.cctx.pkt_timebase = stream.time_base
        time = float(packet.pts * stream.time_base)
        duration_seconds = float((packet.duration or 0) * stream.time_base)
        self._end_time = max(self._end_time, time + duration_seconds)
        if decoder := self._cea_608_decoders.get(stream.index):
            data = np.frombuffer(bytes(packet), np.uint8, packet.size // CODE_BYTES * CODE_BYTES)
            codes = data.reshape(-1, CODE_BYTES)
            decoder.push_codes(np.full(len(codes), time), codes)
        elif stream.cctx.name in _HTML_DECODERS:
            text = bytes(packet).decode(errors="replace")
            self._cues[stream.index].append(parse_html_cue(time, time + duration_seconds, text))
        else:
            self._cues[stream.index] += decode_cues(stream.cctx, packet, time, duration_seconds)

    def build_transcripts(self) -> Iterator[Transcript]:
        """Yield one transcript per stream, the default stream first. Times are source timestamps."""
        for index, stream in self._streams.items():
            if decoder := self._cea_608_decoders.get(index):
                cues = decoder.take_transcript(self._end_time, is_final=True).cues
            else:
                cues = tuple(normalize_cues(self._cues[index]))
            language = None if stream.language == "und" else stream.language
            yield Transcript(f"stream {index}", language, cues)


def warn_about_teletext(container: InputContainer, path: str) -> None:
    """Log the teletext streams of the file at `path`. PyAV's FFmpeg is built without libzvbi, their decoder."""
    indices = [str(stream.index) for stream in container.streams.subtitles if stream.name == "dvb_teletext"]
    if indices:
        message = "%s: DVB teletext found in stream %s and not read; put its subtitles in a caption file to index them"
        logging.getLogger(__name__).warning(message, storage.redact_path(path), ", ".join(indices))


def _rank_subtitle_stream(stream: Any) -> tuple[bool, bool]:
    """Return a sort key that puts default streams first and forced subtitles last."""
    return bool(stream.disposition & Disposition.forced), not stream.disposition & Disposition.default
