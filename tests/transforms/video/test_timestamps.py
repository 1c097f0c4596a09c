"""Normalization of timestamps to the times in the tables."""

import numpy as np
import pytest

from facetracks.transforms.video.timestamps import TimestampNormalizer
from tests.support.commands import get_frame_ranges, index_in_process
from tests.support.decoding import concatenate_files, decode_frames, decode_times, write_numbered_clip
from tests.support.videos import render_scene, write_video


def test_timestamp_wrap_leaves_no_gap(tmp_path):
    first_timestamp = 2**33 * 25 // 90_000 - 50
    path = write_numbered_clip(tmp_path / "clip.ts", timestamps=range(first_timestamp, first_timestamp + 120))

    assert np.ptp([frame.pts_seconds for frame in decode_frames(path)]) > 90_000
    np.testing.assert_allclose(decode_times(path), np.arange(120) / 25, atol=1e-3)


@pytest.mark.parametrize("second_start", [0, 90_000])
def test_discontinuity_is_removed_and_ends_track(tmp_path, second_start):
    frames = [render_scene(("astronaut", 240, 130, 90))] * 50
    parts = [
        write_video(tmp_path / f"{start}.ts", frames, timestamps=range(start, start + 50))
        for start in (500, second_start)
    ]

    tables = index_in_process(concatenate_files(tmp_path / "joined.ts", *parts), chunk_seconds=1)

    (video,) = tables["videos"]
    assert (video["status"], video["frames"], video["duration"]) == ("ok", 100, 4.0)
    assert get_frame_ranges(tables["shots"]) == get_frame_ranges(tables["tracks"]) == [(0, 50), (50, 100)]
    first, second = video["time_map"]
    assert second["time"] == 2.0
    assert second["source_time"] - first["source_time"] == pytest.approx((second_start - 500) / 25, abs=0.1)


def test_signal_loss_keeps_duration_and_ends_track(tmp_path):
    frames = [render_scene(("astronaut", 240, 130, 90))] * 100

    tables = index_in_process(write_video(tmp_path / "clip.ts", frames, timestamps=[*range(50), *range(150, 200)]))

    (video,) = tables["videos"]
    assert (video["duration"], video["error"]) == (8.0, "damaged at 6.0 s")
    assert [track["duration"] for track in tables["tracks"]] == [2.0, 2.0]


def test_variable_frame_rate_keeps_times(tmp_path):
    timestamps = np.cumsum([0] + [1] * 40 + [3] * 40 + [2] * 39)
    path = write_numbered_clip(tmp_path / "clip.mkv", timestamps=timestamps.tolist())

    np.testing.assert_allclose(decode_times(path), timestamps / 25)


def test_normalizer_increases_times_for_repeated_or_missing_timestamps():
    normalizer = TimestampNormalizer(25, is_broadcast=False)

    times, follows_discontinuity, _ = normalizer.normalize_timestamps(np.array([7.0, 7.04, 7.04, np.nan, 7.16]))

    np.testing.assert_allclose(times, [0, 0.04, 0.041, 0.081, 0.16])
    assert not follows_discontinuity.any()


def test_normalizer_does_not_drift_in_ten_hours_of_ntsc():
    normalizer = TimestampNormalizer(30000 / 1001, is_broadcast=True)

    times, _, _ = normalizer.normalize_timestamps(np.arange(0, 1_080_000, 100) * 1001 / 30000)

    assert times[-1] == pytest.approx(1_079_900 * 1001 / 30000, abs=1e-6)


def test_normalizer_ignores_outliers():
    expected_times = np.arange(50) / 25
    timestamps = expected_times.copy()
    timestamps[[25, 40]] += [8, -3]
    normalizer = TimestampNormalizer(25, is_broadcast=True)

    times, follows_discontinuity, follows_signal_loss = normalizer.normalize_timestamps(timestamps)

    np.testing.assert_allclose(times, expected_times)
    assert not (follows_discontinuity | follows_signal_loss).any()
