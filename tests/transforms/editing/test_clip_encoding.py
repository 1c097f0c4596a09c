"""The frames, audio and timecode of full-frame clips."""

from fractions import Fraction

import av
import numpy as np
import pytest

from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.transforms.editing.clip_encoding import _fit_planes
from tests.support.audio_tracks import SILENCE, SPEECH, TONE, TRANSLATION, Track, write_tracks
from tests.support.editing import encode_clips, read_audio_signals, read_frame_numbers, read_frames
from tests.support.videos import render_frame_number, write_video

FRAMES = [render_frame_number(number) for number in range(100)]
SAMPLES_PER_FRAME = 1920
HIGH_TONE = (0.1 * np.sin(2 * np.pi * 15_000 * np.arange(len(SPEECH)) / 48_000)).astype(np.float32)


def get_relative_error(actual, expected):
    return np.linalg.norm(actual[..., : expected.shape[-1]] - expected) / np.linalg.norm(expected)


def test_clips_have_exactly_the_frames_of_their_segments(tmp_path):
    rate = Fraction(30000, 1001)
    source = write_video(
        tmp_path / "a.mov", FRAMES, rate=rate, setup=lambda stream: stream.metadata.update(timecode="00:00:58;00")
    )

    paths = encode_clips(source, [(0, 2, 20), (1, 62, 80), (2, 70, 98)], handles=0.1)

    assert [read_frame_numbers(path) for path in paths] == [[*range(23)], [*range(59, 83)], [*range(67, 100)]]
    with av.open(paths[2]) as container:
        stream = container.streams.video[0]
        assert (stream.average_rate, stream.metadata["timecode"]) == (rate, "00:01:00;09")
        assert not container.streams.audio


def test_clip_keeps_variable_frame_rate(tmp_path):
    timestamps = [*range(0, 120, 3), *range(120, 180)]
    source = write_video(tmp_path / "a.mkv", FRAMES, timestamps=timestamps)

    held_path, path = encode_clips(source, [(0, 38, 43, 114 / 25, 123 / 25), (1, 10, 15, 30 / 25, 45 / 25)])

    for clip_path, expected_seconds in ((held_path, 0.6), (path, 0.36)):
        with av.open(clip_path) as container:
            stream = container.streams.video[0]
            assert float(stream.duration * stream.time_base) == pytest.approx(expected_seconds)
    assert read_frame_numbers(path) == [*range(38, 43)]
    assert [frame.time for frame in read_frames(path)] == pytest.approx([0, 0.12, 0.24, 0.28, 0.32])


def test_clip_spans_timestamp_discontinuity(tmp_path):
    half = len(SPEECH) // 2
    signals = np.array([SPEECH, SPEECH / 2])
    first = write_tracks(tmp_path / "1.ts", Track(list(signals[:, :half]), "mp2"), frames=FRAMES[:50], start=100)
    second = write_tracks(tmp_path / "2.ts", Track(list(signals[:, half:]), "mp2"), frames=FRAMES[50:], start=7)
    source = tmp_path / "a.ts"
    source.write_bytes(first.read_bytes() + second.read_bytes())

    paths = encode_clips(source, [(0, 30, 70), (1, 80, 95)])

    assert [read_frame_numbers(path) for path in paths] == [[*range(30, 70)], [*range(80, 95)]]
    for path, (start, end) in zip(paths, [(30, 70), (80, 95)]):
        sample_rate, layout, samples = read_audio_signals(path)
        assert (sample_rate, layout) == (48_000, "stereo")
        assert get_relative_error(samples, signals[:, start * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME]) < 0.2


@pytest.mark.parametrize(
    ("name", "tracks", "options", "expected_layout", "expected_signals"),
    [
        ("a.mov", [Track([SPEECH + HIGH_TONE, SPEECH / 2])], {}, "stereo", [SPEECH + HIGH_TONE, SPEECH / 2]),
        (
            "a.ts",
            [Track([TONE, TONE / 2, SPEECH, SILENCE, TONE / 3, TONE / 4], "ac3", "5.1(side)")],
            {},
            "5.1",
            [TONE, TONE / 2, SPEECH, SILENCE, TONE / 3, TONE / 4],
        ),
        ("a.mkv", [Track([TONE, TONE, SILENCE, SPEECH])], {}, "mono", [SPEECH]),
        ("a.mxf", [Track([SPEECH]), Track([SPEECH / 2]), Track([TONE])], {}, "stereo", [SPEECH, SPEECH / 2]),
        ("a.mxf", [Track([SPEECH]), Track([TRANSLATION])], {}, "mono", [SPEECH]),
        ("a.mxf", [Track([SPEECH]), Track([TRANSLATION])], {"sound_track": 2}, "mono", [TRANSLATION]),
    ],
    ids=["stereo", "surround", "discrete channels", "stereo as two tracks", "two languages", "requested track"],
)
def test_clip_keeps_program_audio(tmp_path, name, tracks, options, expected_layout, expected_signals):
    (path,) = encode_clips(write_tracks(tmp_path / name, *tracks), [(0, 40, 65)], **options)

    sample_rate, layout, samples = read_audio_signals(path)
    expected = np.array(expected_signals)[:, 40 * SAMPLES_PER_FRAME : 65 * SAMPLES_PER_FRAME]
    assert (sample_rate, layout) == (48_000, expected_layout)
    assert get_relative_error(samples, expected) < 0.15


def test_clip_of_interlaced_anamorphic_video_is_progressive_with_square_pixels(tmp_path):
    frames = [np.zeros((96, 160, 3), np.uint8) for _ in range(10)]
    for index, frame in enumerate(frames):  # a bar that moves between the two fields
        frame[0::2, 16 * index : 16 * index + 8] = frame[1::2, 16 * index + 8 : 16 * index + 16] = 255

    def set_anamorphic(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    options = {"flags": "+ildct+ilme", "x264-params": "tff=1"}
    (path,) = encode_clips(write_video(tmp_path / "a.ts", frames, options=options, setup=set_anamorphic), [(0, 3, 6)])

    clip_frames = read_frames(path)
    assert [(frame.width, frame.height, frame.interlaced_frame) for frame in clip_frames] == [(240, 96, False)] * 3
    luma = clip_frames[1].to_ndarray(format="gray").astype(int)
    assert np.abs(np.diff(luma[8:-8], axis=0)).max() < 60


def test_clip_of_rotated_video_is_upright(tmp_path):
    frames = [np.rot90(frame, -1) for frame in FRAMES[:10]]
    source = write_video(tmp_path / "a.mp4", frames, setup=lambda stream: stream.set_display_rotation(90))

    (path,) = encode_clips(source, [(0, 3, 6)])

    assert read_frame_numbers(path) == [3, 4, 5]


def test_frame_of_another_shape_gets_black_bars():
    white = np.full((30, 40), 235, np.uint8)

    luma, *_ = _fit_planes(YuvImage((white, white, white), (40, 40, 40), 40, 30), width=64, height=36)

    assert luma.tolist() == [[16] * 8 + [235] * 48 + [16] * 8] * 36
