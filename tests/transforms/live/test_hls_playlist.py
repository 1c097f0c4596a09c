import time

import pytest

from facetracks.transforms.live.hls_playlist import parse_playlist
from facetracks.transforms.video.container import UnreadableVideoError

URL = "http://127.0.0.1/live/index.m3u8?token=s3cret%2F+1"
HEADER = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n"


@pytest.fixture
def tokyo_time_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("date", ["2001-09-09T01:46:40", "2001-09-09T01:46:40.000Z", "2001-09-09T03:46:40+0200"])
def test_parse_playlist_reads_date_without_zone_as_utc_and_extrapolates_it(tokyo_time_zone, date):
    text = f"{HEADER}#EXTINF:2,\na\n#EXT-X-PROGRAM-DATE-TIME:{date}\n#EXTINF:2,\nb\n#EXTINF:2,\nc"

    playlist = parse_playlist(text.encode(), URL)

    assert [segment.wall_time for segment in playlist.segments] == [1e9 - 2, 1e9, 1e9 + 2]


def test_parse_playlist_substitutes_variables_in_uris_and_attributes():
    text = HEADER + (
        '#EXT-X-DEFINE:NAME="iv",VALUE="0x0A"\n#EXT-X-DEFINE:IMPORT="cdn"\n#EXT-X-DEFINE:QUERYPARAM="token"\n'
        '#EXT-X-MAP:URI="{$cdn}/init.mp4"\n#EXT-X-KEY:METHOD=AES-128,URI="key?t={$token}",IV={$iv}\n'
        "# {$comment}\n#EXTINF:2,{$title}\n{$cdn}/a.m4s?t={$token}"
    )

    playlist = parse_playlist(text.encode(), URL, {"cdn": "/edge"})

    (segment,) = playlist.segments
    assert segment.media.url == "http://127.0.0.1/edge/a.m4s?t=s3cret/+1"
    assert segment.media.key_url == "http://127.0.0.1/live/key?t=s3cret/+1"
    assert segment.media.iv == bytes(15) + b"\x0a"
    assert (segment.init_section.url, segment.init_section.key_url) == ("http://127.0.0.1/edge/init.mp4", None)
    assert "s3cret" not in repr(playlist)


@pytest.mark.parametrize("line", ["", '#EXT-X-DEFINE:IMPORT="s3cret"', '#EXT-X-DEFINE:QUERYPARAM="s3cret"'])
def test_parse_playlist_rejects_variable_without_value(line):
    with pytest.raises(
        UnreadableVideoError, match=r"^the playlist uses a variable that has no value \(EXT-X-DEFINE\)$"
    ):
        parse_playlist(f"{HEADER}{line}\n#EXTINF:2,\n{{$s3cret}}.ts".encode(), URL)


@pytest.mark.parametrize("step", [1, -1])
def test_parse_playlist_prefers_open_key_to_drm(step):
    keys = ['#EXT-X-KEY:METHOD=AES-128,URI="key"\n', '#EXT-X-KEY:METHOD=AES-128,URI="skd://1",KEYFORMAT="drm"\n']

    playlist = parse_playlist(f"{HEADER}{''.join(keys[::step])}#EXTINF:2,\na".encode(), URL)

    assert playlist.segments[0].media.key_url == "http://127.0.0.1/live/key"
