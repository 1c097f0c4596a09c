import itertools

import pytest

from facetracks.transforms.live import hls
from facetracks.transforms.live.hls_timestamps import read_start_timestamp
from tests.support.commands import get_frame_ranges
from tests.support.hls_clients import get_segment_indices, read_all_blocks, render_media_playlist
from tests.support.live_streams import PLAYLIST_FRAME_COUNT, get_interview_video, index_stream
from tests.support.stream_server import PROGRAM_START_TIME, MockStreamServer, write_hls_segments


@pytest.mark.parametrize("options", [{"hls_segment_type": "fmp4"}, {"hls_flags": "single_file"}])
def test_hls_reads_mp4_and_byte_ranges_from_the_best_variant(tmp_path, options):
    playlist = write_hls_segments(get_interview_video(), tmp_path / "hls", 3, **options)
    variants = {"4k": "RESOLUTION=3840x2160", "all": "RESOLUTION=480x270", "radio": 'CODECS="mp4a.40.2"'}
    entries = [
        f"#EXT-X-STREAM-INF:BANDWIDTH=9,{attributes}\r\n{name}.m3u8\r\n" for name, attributes in variants.items()
    ]
    (playlist.directory / "master").write_text("\ufeff#EXTM3U\r\n" + "".join(entries))

    with MockStreamServer(playlist) as server:
        tables, _ = index_stream(f"{server.url}/master", tmp_path / "out")
        tables_after_second_watch, _ = index_stream(f"{server.url}/master", tmp_path / "out")

    assert tables["videos"][0]["status"] == "ok"
    assert get_frame_ranges(tables["shots"]) == [(0, 200), (200, 300)]
    assert tables["tracks"][0]["speaking_time"] > 5
    assert tables_after_second_watch == tables


def test_hls_survives_short_outage_and_records_missing_segment(playlist, tmp_path, monkeypatch):
    monkeypatch.setattr(hls, "_MIN_STALL_SECONDS", 1)

    with MockStreamServer(playlist, speed=6, window_size=30) as server:
        server.outage = 2, 6
        server.missing_files = {playlist.segments[15].uri}
        tables, notices = index_stream(f"{server.url}/live.m3u8", tmp_path)

    (video,) = tables["videos"]
    (gap,) = video["gaps"]
    assert get_frame_ranges(tables["tracks"])[0] == (0, 200)
    assert (gap["time"], gap["cause"]) == (15, "segment 15: the server answered 404 Not Found")
    assert (video["frames"], video["status"]) == (PLAYLIST_FRAME_COUNT - 25, "partial")
    assert "a gap of" in notices


def test_hls_stale_playlist_duplicates_no_frame(playlist, tmp_path):
    with MockStreamServer(playlist, speed=8, window_size=30) as server:
        render_current_playlist = server.render_live_playlist
        request_indices = itertools.count()

        def render_with_one_stale_copy():
            text = render_current_playlist()
            return text.partition("\n#EXTINF")[0] if next(request_indices) == 4 else text

        server.render_live_playlist = render_with_one_stale_copy
        tables, _ = index_stream(f"{server.url}/live.m3u8", tmp_path)

    (video,) = tables["videos"]
    assert (video["frames"], video["gaps"]) == (PLAYLIST_FRAME_COUNT, [])


def test_hls_does_not_read_file_urls(playlist, tmp_path):
    content = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{playlist.directory}/all0.ts"
    (playlist.directory / "local").write_text(content)

    with MockStreamServer(playlist) as server:
        tables, _ = index_stream(f"{server.url}/local", tmp_path, should_stop=lambda _: True)

    assert tables["videos"][0]["frames"] == 0


def test_hls_skips_gap_segments_without_requesting_them(server, tmp_path):
    tags = dict.fromkeys((2, 3), ("#EXT-X-GAP",))
    server.routes["index"] = lambda _: render_media_playlist(range(6), has_dates=True, tags=tags)

    tables, _ = index_stream(f"{server.url}/index", tmp_path)

    (video,) = tables["videos"]
    (gap,) = video["gaps"]
    assert (video["frames"], gap["time"]) == (100, 2)
    assert (gap["wall_end"] - gap["wall_start"]).total_seconds() == pytest.approx(2, abs=0.1)
    assert "EXT-X-GAP" in gap["cause"]
    assert server.requested_paths == ["/index", "/all0.ts", "/all1.ts", "/all4.ts", "/all5.ts"]


@pytest.mark.parametrize("has_dates", [False, True])
@pytest.mark.parametrize("first_number", [0, 40, 43, 900])
def test_hls_resumes_in_session_with_other_numbers(server, playlist, first_number, has_dates):
    server.routes["index"] = lambda _: render_media_playlist(range(8), first_number=first_number, has_dates=has_dates)
    pts_seconds = read_start_timestamp((playlist.directory / "all5.ts").read_bytes(), "video")
    position = hls.HlsPosition(45, pts_seconds, PROGRAM_START_TIME + 5.04)

    blocks, causes = read_all_blocks(f"{server.url}/index", position=position)

    assert (get_segment_indices(blocks, playlist), causes) == ([5, 6, 7], [])
    assert [block.segment_number for block in blocks] == [45, 46, 47]
