import itertools

import pytest

from facetracks.transforms.live import hls_variants
from tests.support.hls_clients import (
    SimulatedClock,
    get_segment_indices,
    read_all_blocks,
    render_live_playlist,
    render_media_playlist,
    render_variants,
)


def serve_sessions(server, clock, **options):
    """Start a session, with its own sequence numbers, at each request for `master`."""
    session_ids = itertools.count()
    server.routes["master"] = lambda _: render_variants(f"index?{next(session_ids)}")
    server.routes["index"] = lambda path: render_live_playlist(clock, 50 - 3 * int(path.partition("?")[2]), **options)


def test_selector_keeps_session_at_discontinuities(server, playlist):
    clock = SimulatedClock(3)
    serve_sessions(server, clock, tags=dict.fromkeys((5, 9), ("#EXT-X-DISCONTINUITY",)))

    blocks, causes = read_all_blocks(f"{server.url}/master", clock)

    assert (get_segment_indices(blocks, playlist), causes) == (list(range(24)), [])
    assert server.requested_paths.count("/master") == 1


@pytest.mark.parametrize("has_dates", [False, True])
def test_selector_continues_at_next_segment_when_session_expires(server, playlist, has_dates):
    clock = SimulatedClock(3)
    serve_sessions(server, clock, has_dates=has_dates, window_size=15)
    render_session = server.routes["index"]
    server.routes["index"] = lambda path: "" if path.endswith("?0") and clock.seconds > 7 else render_session(path)

    blocks, causes = read_all_blocks(f"{server.url}/master", clock)

    assert (get_segment_indices(blocks, playlist), causes) == (list(range(24)), ["the playlist is empty"])
    assert [block.segment_number for block in blocks] == list(range(50, 74))


@pytest.mark.parametrize("has_dates", [False, True])
@pytest.mark.parametrize("failure", ["start", "playlist", "segment", "stall", "gap"])
def test_selector_switches_to_backup_without_loss(server, playlist, failure, has_dates):
    clock = SimulatedClock(3)
    options = {"has_dates": has_dates, "window_size": 15}

    def render_primary(_path):
        if failure == "start" or (failure == "playlist" and clock.seconds > 7):
            return ""
        listed_clock = SimulatedClock(min(clock.seconds, 7)) if failure == "stall" else clock
        text = render_live_playlist(listed_clock, tags={7: ["#EXT-X-GAP"] * (failure == "gap")}, **options)
        return text.replace("all7.ts", "missing.ts") if failure == "segment" else text

    server.routes["master"] = lambda _: render_variants("low", "primary", "backup", heights=[100, 270, 270])
    server.routes["primary"] = render_primary
    server.routes["backup"] = lambda _: render_live_playlist(clock, number_offset=2, **options)

    blocks, _ = read_all_blocks(f"{server.url}/master", clock)

    assert get_segment_indices(blocks, playlist) == list(range(24))
    assert "/low" not in server.requested_paths


def test_selector_reads_lower_variant_until_best_one_recovers(server, playlist, monkeypatch):
    monkeypatch.setattr(hls_variants, "_FALLBACK_SECONDS", 8)
    clock = SimulatedClock(3)
    server.routes["master"] = lambda _: render_variants("low", "high", heights=[100, 270])
    server.routes["low"] = lambda _: render_live_playlist(clock, query="?low")
    server.routes["high"] = lambda _: render_live_playlist(clock, query="?high") if clock.seconds > 5 else ""

    blocks, causes = read_all_blocks(f"{server.url}/master", clock)

    assert (get_segment_indices(blocks, playlist), causes) == (list(range(24)), [])
    assert {"/all0.ts?low", "/all23.ts?high"} <= set(server.requested_paths)


def test_selector_passes_variables_to_media_playlist(server):
    definition = '#EXTM3U\n#EXT-X-DEFINE:QUERYPARAM="token"'
    server.routes["master"] = lambda _: render_variants("index").replace("#EXTM3U", definition)
    tags = {0: ['#EXT-X-DEFINE:IMPORT="token"']}
    server.routes["index"] = lambda _: render_media_playlist([0], tags=tags, query="?{$token}")

    read_all_blocks(f"{server.url}/master?token=s3cret")

    assert server.requested_paths[-1] == "/all0.ts?s3cret"
