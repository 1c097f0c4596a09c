"""Decode audio packets, and follow a change of codec. FFmpeg reports one codec per stream."""

from contextlib import suppress
from typing import Any

import av

_MP2_DECODER = "mp2float"  # FFmpeg's default for MP2, the usual broadcast codec, is fixed-point and half as fast
# The mask and value of a frame's first 16 bits, by decoder. ADTS comes first: its sync word matches MPEG audio's too.
_SYNC_WORDS = {
    "aac": (0xFFF6, 0xFFF0),
    _MP2_DECODER: (0xFFE0, 0xFFE0),
    "eac3": (0xFFFF, 0x0B77),  # it also decodes AC-3
    "aac_latm": (0xFFE0, 0x56E0),
    "dca": (0xFFFF, 0x7FFE),
}


class AudioDecoder:
    def __init__(self, codec: Any) -> None:
        self._codec: Any = av.CodecContext.create(_MP2_DECODER, "r") if codec.name == "mp2" else codec

    def decode_packet(self, packet: av.Packet[Any]) -> list[av.AudioFrame] | None:
        """Return the frames of `packet`, or None if neither the current codec nor that of its sync word decodes it."""
        with suppress(av.FFmpegError):
            return list(self._codec.decode(packet))
        codec_name = _detect_codec(packet)
        if codec_name and codec_name != self._codec.name:
            codec: Any = av.CodecContext.create(codec_name, "r")
            with suppress(av.FFmpegError):
                frames = list(codec.decode(packet))
                self._codec = codec
                return frames
        return None


def _detect_codec(packet: av.Packet[Any]) -> str | None:
    first_bits = int.from_bytes(bytes(packet)[:2])
    return next((name for name, (mask, value) in _SYNC_WORDS.items() if first_bits & mask == value), None)
