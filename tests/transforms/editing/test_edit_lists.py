"""Edit lists, read back through OpenTimelineIO."""

import opentimelineio as otio
import pytest

import facetracks
from tests.support.editing import add_video

NTSC = 30000 / 1001


def export_lists(index_directory, format, **options):
    result = facetracks.export_segments(index_directory, index_directory / format, format, **options)
    return {path.name: path for path in sorted((index_directory / format).glob(f"*.{format}"))}, result


def get_events(path):
    return [line.split()[2:] for line in path.read_text().splitlines() if line[:1].isdigit()]


def get_frame_ranges(track):
    clips = (item for item in track if isinstance(item, otio.schema.Clip))
    return [(clip.source_range.start_time.value, clip.source_range.duration.value) for clip in clips]


@pytest.mark.parametrize(
    ("rate", "timecode", "name", "mode", "origin", "expected"),
    [
        (25, "10:00:00:00", "25fps", "NON-DROP", 900_000, "10:01:11:20 10:01:12:05 01:00:00:00 01:00:00:10"),
        (NTSC, "01:00:00;00", "29.97fps-df", "DROP", 107_892, "01:00:59;25 01:01:00;07 01:00:00;00 01:00:00;10"),
        (NTSC, "01:00:00:00", "29.97fps", "NON-DROP", 108_000, "01:00:59:25 01:01:00:05 01:00:00:00 01:00:00:10"),
        (2 * NTSC, "00:00:30;00", "59.94fps-df", "DROP", 1800, "00:00:59;55 00:01:00;09 01:00:00;00 01:00:00;10"),
        (24000 / 1001, None, "23.976fps", "NON-DROP", 0, "00:01:14:19 00:01:15:05 01:00:00:00 01:00:00:10"),
        (50, "10:00:00:00", "50fps", "NON-DROP", 1_800_000, "10:00:35:45 10:00:36:05 01:00:00:00 01:00:00:10"),
    ],
)
def test_edl_has_source_timecode(tmp_path, rate, timecode, name, mode, origin, expected):
    add_video(tmp_path, "/tv/a.mxf", rate, timecode, [(0, 1795, 1805)])

    paths, result = export_lists(tmp_path, "edl")

    path = paths[f"segments-{name}.edl"]
    assert path.read_text().splitlines()[1] == f"FCM: {mode} FRAME"
    assert get_events(path) == [["AA/V", "C", *expected.split()]]
    assert [result.segments[f"{edge}_timecode"][0].as_py() for edge in ("start", "end")] == expected.split()[:2]
    timeline = otio.adapters.read_from_file(str(path), rate=rate)
    assert [get_frame_ranges(track) for track in timeline.tracks] == [[(origin + 1795, 10)]] * 3
    assert timeline.tracks[0][0].media_reference.target_url == "/tv/a.mxf"


@pytest.fixture
def mixed_index(tmp_path):
    add_video(tmp_path, "/tv/a 50p.mov", 50, "10:00:00:00", [(0, 21, 101)], timecode_rate=25)
    add_video(tmp_path, "/tv/b.mxf", NTSC, "23:59:59;00", [(0, 15, 45), (0, 300, 330)])
    add_video(tmp_path, "s3://tv/c.mp4", 12.5, None, [(0, 25, 50)], sound=None)
    add_video(tmp_path, "udp://239.1.1.1:1234", 25, None, [(0, 0, 25)], bookmark="x")
    return tmp_path


def test_edl_has_one_file_per_frame_rate(mixed_index):
    paths, result = export_lists(mixed_index, "edl")

    assert {name: get_events(path) for name, path in paths.items()} == {
        "segments-25fps.edl": [
            ["AA/V", "C", "10:00:00:10", "10:00:02:00", "01:00:00:00", "01:00:01:15"],
            ["V", "C", "00:00:02:00", "00:00:04:00", "01:00:01:15", "01:00:03:15"],
        ],
        "segments-29.97fps-df.edl": [
            ["AA/V", "C", "23:59:59;15", "00:00:00;15", "01:00:00;00", "01:00:01;00"],
            ["AA/V", "C", "00:00:09;00", "00:00:10;00", "01:00:01;00", "01:00:02;00"],
        ],
    }
    assert result.failed == [("udp://239.1.1.1:1234", "a live stream, which was not recorded")]
    assert list(export_lists(mixed_index, "edl", where="name = 'c.mp4'")[0]) == ["segments-25fps.edl"]


def test_otio_keeps_each_frame_rate_in_one_timeline(mixed_index):
    paths, _ = export_lists(mixed_index, "otio")

    timeline = otio.adapters.read_from_file(str(paths["segments.otio"]))
    video_track, audio_track = timeline.tracks
    expected_ranges = [(1_800_021, 80), (2_589_393, 30), (2_589_678, 30), (25, 25)]
    assert get_frame_ranges(video_track) == expected_ranges
    assert get_frame_ranges(audio_track) == expected_ranges[:3]
    assert [clip.source_range.start_time.rate for clip in video_track] == pytest.approx([50, NTSC, NTSC, 12.5])
    assert video_track[1].source_range.start_time.to_timecode(NTSC, True) == "23:59:59;15"
    assert [video_track[index].media_reference.target_url for index in (0, 3)] == [
        "file:///tv/a%2050p.mov",
        "s3://tv/c.mp4",
    ]
    assert all(clip.available_range().contains(clip.source_range) for clip in video_track)
    assert audio_track.duration().to_seconds() == pytest.approx(video_track.duration().to_seconds())


def test_edl_keeps_file_name_on_one_comment_line(tmp_path):
    add_video(tmp_path, "/tv/a\n002  BL V C 0 1 0 1\u2028003 é.mxf", 25, None, [(0, 0, 25)])

    (path,) = export_lists(tmp_path, "edl")[0].values()

    (clip,) = otio.adapters.read_from_file(str(path), rate=25).tracks[0]
    assert clip.name == "a 002  BL V C 0 1 0 1 003 é.mxf"


def test_edl_is_divided_after_999_events(tmp_path):
    add_video(tmp_path, "/tv/a.mxf", 25, None, [(0, 75 * index, 75 * index + 5) for index in range(1001)])

    paths, _ = export_lists(tmp_path, "edl")

    event_counts = {name: len(get_events(path)) for name, path in paths.items()}
    assert event_counts == {"segments-25fps-part1.edl": 999, "segments-25fps-part2.edl": 2}
