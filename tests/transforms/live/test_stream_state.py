import json
import shutil
from pathlib import Path

import pytest

from facetracks import Settings
from facetracks.transforms.core.model_loader import get_model_name
from facetracks.transforms.live.stream_source import StreamSource
from facetracks.transforms.live.stream_state import StreamCheckpoint, StreamState
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.live_writer import LiveTableWriter
from tests.support.commands import read_tables
from tests.support.live_streams import index_stream
from tests.support.stream_server import MockStreamServer

RELEASE_INDEX_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "release_0_4_0" / "live_index"
RELEASE_STREAM_URL = "http://127.0.0.1:18765/live.m3u8"  # only parsed, never opened
DISCONTINUITY = "#EXT-X-DISCONTINUITY"


def format_date_tag(seconds):
    return f"#EXT-X-PROGRAM-DATE-TIME:2020-01-01T00:00:{seconds:02}Z"


def write_playlist(path, entries):
    """Write an ended playlist. Each of `entries` is a tag, or the number of a sample segment."""
    lines = [entry if isinstance(entry, str) else f"#EXTINF:1,\nall{entry}.ts" for entry in entries]
    path.write_text("\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:1", *lines, "#EXT-X-ENDLIST"]))


@pytest.mark.parametrize(
    ("entries", "expected_gap_seconds"),
    [
        pytest.param(
            [5, 6, DISCONTINUITY, 0, 1, DISCONTINUITY, 7, DISCONTINUITY, 0, 1], [], id="repeated advertisement"
        ),
        pytest.param([format_date_tag(0), 0, 1, 2, format_date_tag(18), 18, 19, 20, 21], [15], id="long jump"),
        pytest.param([format_date_tag(0), 0, 1, 2, format_date_tag(7), 7, 8, 9, 10], [4], id="short jump"),
        pytest.param([format_date_tag(0), 5, 6, 7, DISCONTINUITY, format_date_tag(40), 0, 1, 2, 3], [37], id="splice"),
    ],
)
def test_state_keeps_all_frames_and_records_skipped_time_as_gaps(playlist, tmp_path, entries, expected_gap_seconds):
    write_playlist(playlist.directory / "edited", entries)

    with MockStreamServer(playlist) as server:
        tables, _ = index_stream(f"{server.url}/edited", tmp_path)

    (video,) = tables["videos"]
    gap_seconds = [(gap["wall_end"] - gap["wall_start"]).total_seconds() for gap in video["gaps"]]
    assert video["frames"] == 175
    assert gap_seconds == pytest.approx(expected_gap_seconds, abs=0.1)


def test_state_loads_from_index_of_release_0_4_0(tmp_path):
    index_directory = IndexDirectory(str(shutil.copytree(RELEASE_INDEX_DIRECTORY, tmp_path / "index")))
    source = StreamSource(RELEASE_STREAM_URL, Settings())
    stored_row = LiveTableWriter(index_directory, source.id).recover()

    state = StreamState(source, stored_row)
    checkpoint = StreamCheckpoint.from_json(stored_row["bookmark"])

    settings = state.video_row["settings"]  # it gains the settings that were added after 0.4.0
    changes = {"status": "live", "path": "http://127.0.0.1:18765/6a72ff057365b1d9", "settings": settings}
    assert state.video_row == stored_row | changes | {"model": get_model_name(Settings())}
    assert json.loads(stored_row["settings"]).items() <= json.loads(settings).items()
    assert (state.resume_position.pts_seconds, state.resume_position.segment_number) == (5.04, 4)
    assert len(state.resume_position.keyframe_checksums) == 6
    assert (checkpoint.shot_count, checkpoint.person_count, checkpoint.end_wall_time) == (2, 2, 1_000_000_005)
    assert checkpoint.to_json() == stored_row["bookmark"]


def test_stream_of_release_0_4_0_continues_at_new_url_when_named_by_video_id(playlist, tmp_path):
    index_path = shutil.copytree(RELEASE_INDEX_DIRECTORY, tmp_path / "index")
    stored_tables = read_tables(index_path)
    (stored_row,) = stored_tables["videos"]
    video_id = stored_row["video_id"]
    write_playlist(playlist.directory / "renewed", range(7))

    with MockStreamServer(playlist) as server:
        tables, _ = index_stream(f"{server.url}/renewed?token=new", index_path, name=video_id)

    (video,) = tables["videos"]
    assert (video["video_id"], video["path"]) == (video_id, f"{server.url}/{video_id}")
    assert video["frames"] > stored_row["frames"]
    assert tables["faces"][: len(stored_tables["faces"])] == stored_tables["faces"]
