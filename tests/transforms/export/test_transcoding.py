"""Transcoding of a whole video."""

import numpy as np
import pytest

from facetracks import Index
from facetracks.transforms.export import transcoding
from facetracks.transforms.tables.reader import to_video_dicts
from tests.support.audio_tracks import SPEECH, Track, write_tracks
from tests.support.editing import index_with_tracks, read_audio_signals, read_frame_numbers, read_frames
from tests.support.videos import render_frame_number


def test_proxy_keeps_frames_and_audio_aligned_after_discontinuity(tmp_path, monkeypatch):
    monkeypatch.setattr(transcoding, "_FRAMES_PER_AUDIO_READ", 30)
    frames = [render_frame_number(number) for number in range(100)]
    half = len(SPEECH) // 2
    first = write_tracks(tmp_path / "1.ts", Track([SPEECH[:half]], "mp2"), frames=frames[:50], start=100)
    second = write_tracks(tmp_path / "2.ts", Track([SPEECH[half:]], "mp2"), frames=frames[50:], start=7)
    source = tmp_path / "a.ts"
    source.write_bytes(first.read_bytes() + second.read_bytes())
    (video,) = to_video_dicts(Index(index_with_tracks(source, [])).reader.videos)
    proxy_path = tmp_path / "proxy.mp4"

    assert transcoding.write_proxy(video, str(proxy_path)) is None

    assert read_frame_numbers(proxy_path) == [*range(100)]
    assert [frame.time for frame in read_frames(proxy_path)] == pytest.approx(np.arange(100) / 25)
    sample_rate, _, (samples,) = read_audio_signals(proxy_path)
    expected = SPEECH[:: 48_000 // sample_rate]
    assert np.corrcoef(samples[: len(expected)], expected)[0, 1] > 0.9
