"""Locate missing data in an AVI file. It has no timestamps, so the demuxer skips such data without a trace."""

import itertools
import re
import struct
from collections.abc import Sequence
from typing import Any

from facetracks.transforms import storage

_CHUNK_HEADER = struct.Struct("<4sI")  # ID and payload size
_LIST_HEADER_BYTES = 12
_CHUNK_ID = re.compile(rb"[\w ]{4}")
_INDEX_ENTRY = struct.Struct("<4s8xI")  # chunk ID and payload size
_MAX_INDEX_BYTES = 1 << 26


def find_packet_before_gap(path: str, positions: Sequence[int], sizes: Sequence[int]) -> int | None:
    """Return the index of the first video packet that is followed by missing data, or None if there is none.

    `positions` and `sizes` describe the payloads of all non-empty video packets that the demuxer returned, in bytes.
    """
    with storage.open_file(path) as file:
        offsets = [position - _CHUNK_HEADER.size for position in positions]
        chunk_id, first_size = _read_chunk_header(file, offsets[0])
        if first_size != sizes[0]:  # packets are not whole chunks, as in type 1 DV
            return None
        for index, (offset, next_offset) in enumerate(itertools.pairwise(offsets)):
            if not _is_chunk_sequence(file, offset, next_offset):
                return index
        # A loss of whole chunks leaves a valid sequence, so only the index reveals it.
        indexed_sizes = _read_indexed_sizes(file, positions[-1] + sizes[-1], chunk_id)
    mismatches = (index for index, (size, expected) in enumerate(zip(sizes, indexed_sizes)) if size != expected)
    return next((max(index - 1, 0) for index in mismatches), None)


def _read_chunk_header(file: Any, offset: int) -> tuple[bytes, int]:
    file.seek(max(offset, 0))
    return _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size).ljust(_CHUNK_HEADER.size, b"\0"))


def _is_chunk_sequence(file: Any, offset: int, end_offset: int) -> bool:
    """Return whether valid chunks fill the bytes from `offset` up to `end_offset` exactly."""
    while offset < end_offset:
        chunk_id, size = _read_chunk_header(file, offset)
        if not _CHUNK_ID.fullmatch(chunk_id):
            return False
        offset += _LIST_HEADER_BYTES if chunk_id in (b"RIFF", b"LIST") else _CHUNK_HEADER.size + size + size % 2
    return offset == end_offset


def _read_indexed_sizes(file: Any, offset: int, chunk_id: bytes) -> list[int]:
    """Return the nonzero sizes that the `idx1` chunk after `offset`, if there is one, lists for `chunk_id`."""
    file.seek(offset)
    _, _, index_chunk = file.read(_MAX_INDEX_BYTES).partition(b"idx1")
    entries = index_chunk[4 : 4 + int.from_bytes(index_chunk[:4], "little")]
    entries = entries[: len(entries) - len(entries) % _INDEX_ENTRY.size]
    return [size for entry_id, size in _INDEX_ENTRY.iter_unpack(entries) if entry_id == chunk_id and size]
