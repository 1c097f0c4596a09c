"""Sample streams for the tests of live input, and checks of the tables that they produce."""

import itertools
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

from facetracks.transforms.live.stream_indexer import StreamIndexer
from facetracks.transforms.live.stream_source import StreamSource
from facetracks.transforms.tables.index_directory import IndexDirectory
from tests.support.commands import get_frame_ranges, read_tables
from tests.support.stream_server import write_hls_segments
from tests.support.synthetic_speech import (
    generate_syllables,
    render_talking_frames,
    synthesize_voice,
    write_video_with_audio,
)
from tests.support.videos import render_scene

PLAYLIST_FRAME_COUNT = 600
_TIMEOUT_SECONDS = 90


@cache
def _get_temporary_directory():
    """Return a directory that is removed when the process exits, so that several test modules share the samples."""
    return tempfile.TemporaryDirectory(prefix="facetracks-live-")


@cache
def get_interview_video():
    """Return the path of a 12 s video: one person speaks for 8 s, and then two people are silent."""
    syllables = generate_syllables(1, (0, 8))
    times = [index / 25 for index in range(300)]
    frames = list(render_talking_frames(times[:200], ("admiral", 240, 125, 130, syllables)))
    frames += [
        render_scene(("astronaut", 120 + index / 4, 130, 80), ("admiral", 350, 130, 80), background="brick.png")
        for index in range(100)
    ]
    path = Path(_get_temporary_directory().name, "interview.mp4")
    return write_video_with_audio(path, times, frames, synthesize_voice(syllables, 12), options={"sc_threshold": "0"})


@cache
def get_interview_playlist():
    """Return an HLS playlist of that video, twice in a row, in the 1 s segments `all0.ts` to `all23.ts`."""
    video_path = get_interview_video()
    return write_hls_segments(video_path, video_path.parent / "segments", 1, repeat_count=2)


def index_stream(url, output_directory, should_stop=lambda update: False, name=None):
    """Index `url` in this process, where a test can patch its limits. Return the tables, and the notices as text."""
    indexer = StreamIndexer(StreamSource(url, name=name), IndexDirectory(str(output_directory)), "nothing was watching")
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    notices = []
    is_stopping = False
    try:
        while True:
            update = indexer.advance(is_stopping)
            notices += update.notices
            if update.is_final:
                return read_consistent_tables(output_directory), "\n".join(notices)
            is_stopping |= should_stop(update)
            assert time.monotonic() < deadline, f"the stream did not end within {_TIMEOUT_SECONDS} s"
    finally:
        indexer._receiver.stop()


def read_consistent_tables(index_directory):
    """Return the tables of an index of one video, after asserting that they agree with each other."""
    tables = read_tables(index_directory)
    (video,) = tables["videos"]
    tracks = tables["tracks"]
    faces = tables["faces"]

    shot_ranges = get_frame_ranges(tables["shots"])
    assert [start for start, _ in shot_ranges] + [video["frames"]] == [0] + [end for _, end in shot_ranges]
    assert [track["track_id"] for track in tracks] == list(range(video["track_count"]))
    expected_face_keys = [
        (track["track_id"], frame) for track in tracks for frame in range(track["start_frame"], track["end_frame"])
    ]
    assert [(face["track_id"], face["frame"]) for face in faces] == expected_face_keys
    best_face_counts = Counter(face["frame"] for face in faces if face["is_best"])
    assert best_face_counts == dict.fromkeys((face["frame"] for face in faces), 1)
    frame_times = sorted({(face["frame"], face["time"]) for face in faces})
    for (frame, frame_time), (next_frame, next_time) in itertools.pairwise(frame_times):
        assert frame < next_frame
        assert frame_time < next_time
    return tables


def get_immutable_values(faces):
    """Return a set with, for each row of `faces`, values that must not change once they are written."""
    return {tuple(face[name] for name in ("track_id", "frame", "time", "x", "y", "wall_time")) for face in faces}
