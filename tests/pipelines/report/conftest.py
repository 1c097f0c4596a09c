import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import facetracks
from facetracks.transforms.tables.metadata_table import write_metadata
from tests.support.reports import add_video, assign_identities

TIMEOUT_MILLISECONDS = 30_000
FILLER_VIDEO_COUNT = 30
# By path: the channel, the air date and the number of viewers.
METADATA = {
    "/tv/two/a.ts": ("One", "20/04/2025", "900"),
    "/tv/two/b.ts": ("Two", "03/05/2025", "1,200"),
    "/tv/one/c.ts": ("Two HD", "28/12/2024", "-5.5"),
}
CUES = [
    ("a.srt", 0.0, 0.2, "We don\u2019t know,"),
    ("a.srt", 0.2, 0.4, ">> \u201cMinister\u201d, yet."),
    ("a.srt", 30.0, 31.0, "Later."),
    ("whisper", 0.0, 0.4, "Another transcript"),
]


@pytest.fixture(scope="package")
def shared_page():
    """One page for all tests, since each new one starts a renderer process."""
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=executable_path, args=arguments)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def page(shared_page):
    """Yield a blank page. A script error, or a request to another host, fails the test."""
    script_errors = []
    request_urls = []
    listeners = {
        "pageerror": lambda error: script_errors.append(error),
        "request": lambda request: request_urls.append(request.url),
    }
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    shared_page.set_viewport_size({"width": 1280, "height": 720})
    yield shared_page
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    shared_page.goto("about:blank")
    assert script_errors == []
    assert [url for url in request_urls if not url.startswith(("file:", "data:", "blob:", "http://127.0.0.1:"))] == []


@pytest.fixture(scope="package")
def sample_report(sample_index, tmp_path_factory):
    """The directory of a report of `sample_index`, without proxies."""
    directory = tmp_path_factory.mktemp("report")
    facetracks.report(sample_index, directory)
    return directory


@pytest.fixture(scope="package")
def proxy_report(sample_index, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    facetracks.report(sample_index, directory, proxies=True, processes=1)
    return directory


@pytest.fixture(scope="package")
def archive_index(tmp_path_factory):
    """An index of copies of one video. Identity 1 is in a.ts and b.ts, 2 is in c.ts, and 3 is in all the others."""
    directory = tmp_path_factory.mktemp("archive") / "the index"
    paths = [*METADATA, *(f"/tv/one/news {number}.ts" for number in range(FILLER_VIDEO_COUNT))]
    video_ids = [add_video(directory, number, path, CUES if number == 0 else ()) for number, path in enumerate(paths)]
    rows = [dict(zip(("channel", "air_date", "viewers"), values)) for values in METADATA.values()]
    write_metadata(str(directory), dict(zip(video_ids, rows)))
    identity_sql = "CASE WHEN name IN ('a.ts', 'b.ts') THEN 1 WHEN name = 'c.ts' THEN 2 ELSE 3 END"
    assign_identities(directory, identity_sql, {1: "<b>Presenter</b>"}, merged_ids={4: 5, 5: 2})
    return directory


@pytest.fixture(scope="package")
def archive_url(archive_index):
    facetracks.report(archive_index, archive_index.with_name("report"))
    return (archive_index.with_name("report") / "index.html").as_uri()
