"""Read the frame type from a packet's header, for streams whose timestamps do not give the display order."""

import re
from typing import Any

import av

# Each pattern is the start code of a frame or slice, and captures the header bytes that contain the type.
_MPEG2_FRAME_HEADER = re.compile(rb"\x00\x00\x01\x00.(.)", re.DOTALL)
_MPEG4_FRAME_HEADER = re.compile(rb"\x00\x00\x01\xb6(.)", re.DOTALL)
_H264_SLICE_HEADER = re.compile(rb"\x00\x00\x01[\x01\x21\x41\x61\x25\x45\x65](.)", re.DOTALL)
_HEVC_SLICE_HEADER = re.compile(rb"\x00\x00\x01([\x00-\x3f])")
_MPEG2_B_TYPE = 3
_MPEG4_B_TYPE = 2
_HEVC_LEADING_NAL_TYPES = range(6, 10)  # RADL and RASL


def is_reordered_frame(packet: av.Packet[Any], codec_name: str) -> bool:
    """Return whether `packet` is a B-frame, which is displayed before the last I- or P-frame that was stored.

    In HEVC only the frames that are displayed before a keyframe are recognized. It returns False for other codecs.
    """
    data = memoryview(packet)
    if codec_name in ("mpeg1video", "mpeg2video") and (header := _MPEG2_FRAME_HEADER.search(data)):
        return ord(header[1]) >> 3 & 0b111 == _MPEG2_B_TYPE
    if codec_name == "mpeg4" and (header := _MPEG4_FRAME_HEADER.search(data)):
        return ord(header[1]) >> 6 == _MPEG4_B_TYPE
    if codec_name == "h264" and (header := _H264_SLICE_HEADER.search(data)):
        # Exp-Golomb codes: first_mb_in_slice = 0 is "1", and a B slice_type is "010" (1) or "00111" (6).
        return f"{ord(header[1]):08b}".startswith(("1010", "100111"))
    if codec_name == "hevc" and (header := _HEVC_SLICE_HEADER.search(data)):
        return ord(header[1]) >> 1 in _HEVC_LEADING_NAL_TYPES
    return False
