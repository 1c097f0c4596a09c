import pytest

from facetracks.transforms.core.source_file import compute_digest
from facetracks.transforms.live.stream_source import StreamSource


def test_id_and_path_differ_for_different_urls():
    paths = ["tv", "tv?sid=1", "tv?sid=2", "tv?sid=1#2", "tv?token=%FE", "tv?token=%FF", "tv?a=1&a=2", "tv?a=2&a=1"]
    urls = [f"http://127.0.0.1/{path}" for path in paths]
    urls += ["http://a:1@127.0.0.1/tv", "http://b:1@127.0.0.1/tv", "udp://:9", "udp://:9?localaddr=127.0.0.1"]

    sources = [StreamSource(url) for url in urls]

    assert len({source.id for source in sources}) == len(urls)
    assert len({source.path for source in sources}) == len(urls)


def test_id_of_named_stream_depends_only_on_name():
    first = StreamSource("http://127.0.0.1/a/tv?token=1", name="news")

    assert StreamSource("https://localhost/b/tv?token=2", name="news").id == first.id
    assert StreamSource(first.url, name="sport").id != first.id
    assert StreamSource(first.url, name="0123456789abcdef").id == "0123456789abcdef"


@pytest.mark.parametrize(
    ("url", "release_text"),
    [("udp://:1234#2", "udp://:1234#2"), ("http://localhost/tv?q=hd&ch=a%20b#2", "http://localhost/tv#2&ch=a b&q=hd")],
)
def test_id_of_url_without_secrets_is_that_of_release_0_4_0(url, release_text):
    assert StreamSource(url).id == compute_digest(release_text)


@pytest.mark.parametrize("origin", ["http://127.0.0.1", "https://[::1]:8443"])
def test_path_has_only_origin_and_name_or_id(origin):
    url = origin.replace("//", "//s3cret:s3cret@") + "/live/s3cret/news.m3u8?s3cret#2"
    source = StreamSource(url)

    assert source.path == f"{origin}/{source.id}"
    assert StreamSource(url, name="news").path == f"{origin}/news"
    assert "s3cret" not in repr(source)
