"""Edit the boxes that FFmpeg cannot write, in a MOV or MP4 file with one track whose `moov` box is last."""

import struct

_MOVIE_TIME_SCALE = 1000
_TRACK_TICKS_PER_FRAME = 512  # at 25 fps


def _splice_box(path, parent_types, start, end, new_box):
    data = bytearray(path.read_bytes())
    for parent_type in parent_types:
        offset = data.rindex(parent_type, 0, start) - 4
        struct.pack_into(">I", data, offset, int.from_bytes(data[offset : offset + 4]) + len(new_box) - (end - start))
    data[start:end] = new_box
    path.write_bytes(data)


def set_edit_list(path, segments):
    """Make a clip at 25 fps display `segments`, each a range of its frame numbers."""
    data = path.read_bytes()
    start = data.rindex(b"elst") - 4
    old_size, first_media_time = struct.unpack_from(">I16xi", data, start)
    entries = b"".join(
        struct.pack(
            ">IiI",
            len(segment) * _MOVIE_TIME_SCALE // 25,
            first_media_time + segment.start * _TRACK_TICKS_PER_FRAME,
            1 << 16,
        )
        for segment in segments
    )
    new_box = struct.pack(">I4sII", 16 + len(entries), b"elst", 0, len(segments)) + entries
    _splice_box(path, [b"moov", b"trak", b"edts"], start, start + old_size, new_box)


def set_clean_aperture(path, width, height, center_dx=0, center_dy=0):
    """Add a `clap` box to an H.264 clip."""
    offset = path.read_bytes().rindex(b"avcC") - 4
    new_box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, center_dx, 1, center_dy, 1)
    parent_types = [b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"]
    _splice_box(path, parent_types, offset, offset, new_box)
