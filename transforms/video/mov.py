"""Read the boxes of a MOV or MP4 file that PyAV does not expose."""

import os
import struct
from collections.abc import Iterator
from typing import Any

from facetracks.transforms import storage

_EDIT_LIST_PATH = (b"moov", b"trak", b"edts", b"elst")
_SAMPLE_DESCRIPTION_PATH = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")
_BOX_HEADER = struct.Struct(">I4s")  # size and type
_TIMECODE_DESCRIPTION = struct.Struct(">12x4s16xII")  # format, time scale and frame duration of the first entry


def read_timecode_rate(path: str) -> float | None:
    """Return the frames per second of the first timecode track, or None if there is none."""
    with storage.open_file(path) as file:
        for offset in _find_boxes(file, 0, file.seek(0, os.SEEK_END), _SAMPLE_DESCRIPTION_PATH):
            file.seek(offset)
            size = _TIMECODE_DESCRIPTION.size
            data_format, time_scale, duration = _TIMECODE_DESCRIPTION.unpack(file.read(size).ljust(size, b"\0"))
            if data_format == b"tmcd" and duration:
                return float(time_scale / duration)
    return None


def has_several_edits(path: str) -> bool:
    """Return whether the edit list of any track has more than one entry."""
    with storage.open_file(path) as file:
        for offset in _find_boxes(file, 0, file.seek(0, os.SEEK_END), _EDIT_LIST_PATH):
            file.seek(offset + 4)  # past the version and flags
            if int.from_bytes(file.read(4)) > 1:
                return True
    return False


def _find_boxes(file: Any, offset: int, end_offset: int, type_path: tuple[bytes, ...]) -> Iterator[int]:
    """Yield the payload offset of each box between `offset` and `end_offset` whose nested types are `type_path`."""
    while offset + _BOX_HEADER.size <= end_offset:
        file.seek(offset)
        size, box_type = _BOX_HEADER.unpack(file.read(_BOX_HEADER.size))
        if size == 1:  # a 64-bit size follows
            size = int.from_bytes(file.read(8))
        box_end = min(offset + size, end_offset) if size else end_offset
        if box_type == type_path[0]:
            yield from _find_boxes(file, file.tell(), box_end, type_path[1:]) if type_path[1:] else [file.tell()]
        offset = box_end
