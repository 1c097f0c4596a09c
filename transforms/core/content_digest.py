"""Identifies a recording by its bytes."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from facetracks.transforms import storage

# Of a file to an indexed recording. An "edited" file is that recording with other bytes, as after a change of its tags.
type Relation = Literal["same", "edited", "truncated", "extended", "different"]

_READ_BYTES = 1 << 20
_FIRST_PREFIX_BYTES = 256
_HEADER_PREFIX_COUNT = 7  # up to 16 kB
_HASH_LENGTH = 32  # hexadecimal digits
_PREFIX_HASH_LENGTH = 8


class StreamChecksum(NamedTuple):
    """The CRC-32 of the packets of one video or audio stream."""

    stream_index: int
    packet_count: int
    checksum_before_last: int  # without the last packet
    checksum: int


@dataclass(frozen=True)
class ContentDigest:
    size: int
    hash: str
    prefix_hashes: tuple[str, ...]  # of the first 256, 512, 1024, ... bytes

    @property
    def source_id(self) -> str:
        """The id of a recording that is first indexed with this content."""
        return self.hash[:16]

    def is_truncation_of(self, other: ContentDigest) -> bool:
        """Return whether this is shorter than `other`, and at least its first half equals the start of `other`."""
        return self.size < other.size and self.prefix_hashes == other.prefix_hashes[: len(self.prefix_hashes)]

    @property
    def header_hashes(self) -> tuple[str, ...]:
        return self.prefix_hashes[:_HEADER_PREFIX_COUNT]


def compute_header_hashes(path: str, size: int) -> tuple[str, ...]:
    """Return `ContentDigest.header_hashes`, without reading the rest of the file."""
    return compute_content_digest(path, min(size, _FIRST_PREFIX_BYTES << _HEADER_PREFIX_COUNT))[0].header_hashes


def compute_content_digest(path: str, size: int, earlier_sizes: Collection[int] = ()) -> tuple[ContentDigest, set[str]]:
    """Hash the first `size` bytes of `path`. Also return the hash of each prefix of one of `earlier_sizes`."""
    prefix_sizes = {_FIRST_PREFIX_BYTES << exponent for exponent in range((size // _FIRST_PREFIX_BYTES).bit_length())}
    hasher = hashlib.sha256()
    hashes_by_size = {}
    position = 0
    with storage.open_file(path) as file:
        for end in sorted({size, *prefix_sizes, *(earlier for earlier in earlier_sizes if earlier < size)}):
            while position < end:
                data = file.read(min(end - position, _READ_BYTES))
                if not data:
                    raise OSError("the file was truncated while it was being read")
                hasher.update(data)
                position += len(data)
            hashes_by_size[end] = hasher.hexdigest()[:_HASH_LENGTH]
    prefix_hashes = tuple(hashes_by_size[end][:_PREFIX_HASH_LENGTH] for end in sorted(prefix_sizes))
    earlier_hashes = {hashes_by_size[earlier] for earlier in earlier_sizes if earlier < size}
    return ContentDigest(size, hashes_by_size[size], prefix_hashes), earlier_hashes
