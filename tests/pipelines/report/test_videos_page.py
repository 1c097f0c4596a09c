"""The overview, in Chromium."""

from playwright.sync_api import expect

from facetracks.transforms.query.connection import create_connection

NAME_CELLS = "#videos tbody td:first-child"


def expect_first_names(page, names):
    for index, name in enumerate(names):
        expect(page.locator(NAME_CELLS).nth(index)).to_have_text(name)


def test_overview_shows_names_problems_and_captions_as_text(page, sample_report):
    page.goto((sample_report / "index.html").as_uri())

    expect(page.locator(NAME_CELLS)).to_have_text(["=a'[1] <b>&.mp4", "empty.mp4", "programme.mpg"])
    page.get_by_label("Videos to list").select_option("With problems")
    expect(page.locator("#videos tbody tr")).to_contain_text(["failed: the file is empty"])

    page.get_by_label("Search captions").fill("CAFE")
    expect(page.locator("#search-results a")).to_contain_text("Café <img src=x onerror=alert(1)>")
    page.locator("#search-results a").click()
    page.wait_for_function("() => Math.abs(document.querySelector('video').currentTime - 1) < 0.05")


def test_table_filters_by_column_and_sorts_dates_and_numbers(page, archive_url):
    page.goto(archive_url)

    for column, expected_names in [
        ("air date", ["c.ts", "a.ts", "b.ts", "news 0.ts"]),
        ("air date", ["b.ts", "a.ts", "c.ts", "news 0.ts"]),
        ("viewers", ["c.ts", "a.ts", "b.ts", "news 0.ts"]),
    ]:
        page.get_by_role("button", name=column).press("Enter")
        expect_first_names(page, expected_names)
        expect(page.get_by_role("button", name=column)).to_be_focused()

    for column, text, expected_names in [
        ("channel", "two", ["c.ts", "b.ts"]),
        ("channel", "=Two", ["b.ts"]),
        ("Directory", "two", ["a.ts", "b.ts"]),
        ("viewers", ">=900", ["a.ts", "b.ts"]),
        ("air date", "2025-01-01..20/04/2025", ["a.ts"]),
        ("Video", "two", []),
    ]:
        page.get_by_label(f"Filter by {column}").fill(text)
        expect(page.locator(NAME_CELLS)).to_have_text(expected_names)
        expected_status = f"{len(expected_names)} of 33 videos" if expected_names else "No videos match the filters"
        expect(page.locator("#videos h2")).to_have_text(expected_status)
        page.get_by_role("button", name="Clear filters").click()
        expect(page.get_by_label(f"Filter by {column}")).to_be_focused()


def test_filter_sort_scroll_and_focus_survive_reload_and_back(page, archive_url):
    page.goto(archive_url)
    page.get_by_label("Filter by Video").press_sequentially("news")
    page.get_by_role("button", name="Video", exact=True).click()
    link = page.get_by_role("link", name="news 5.ts")
    link.focus()
    scroll_top = page.evaluate("scrollY")
    assert scroll_top > 500

    def expect_same_state():
        expect(link).to_be_focused()
        expect(page.get_by_label("Filter by Video")).to_have_value("news")
        expect_first_names(page, ["news 29.ts", "news 28.ts"])
        assert page.evaluate("scrollY") == scroll_top

    page.reload()
    expect_same_state()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="news 5.ts")).to_be_focused()
    assert page.evaluate("scrollY") == 0
    page.reload()
    page.go_back()
    expect_same_state()


def test_caption_search_ignores_apostrophe_kind_and_cue_boundaries(page, archive_url):
    page.goto(archive_url)
    search = page.get_by_label("Search captions")

    for query in ("yet later", "later another"):  # across a long pause, and across two transcripts
        search.fill(query)
        expect(page.locator("#search-results h2")).to_have_text(f"No caption contains \u201c{query}\u201d")
    search.fill("don't know minister")
    expect(page.locator("#search-results mark")).to_have_text("don\u2019t know, >> \u201cMinister")

    search.fill("another")
    page.locator("#search-results a").click()
    expect(page.locator("#cue-list a")).to_contain_text(["Another transcript"])
    page.get_by_label("Transcript").select_option("a.srt")
    page.get_by_label("Search these captions").fill("DON`T know minister")
    expect(page.locator("#captions h2")).to_have_text("1 match")
    page.go_back()
    expect(page.locator("#search-results mark")).to_have_text("Another")


def test_value_parsers_and_formatters(page, archive_url):
    page.goto(archive_url)
    ascending_columns = [
        ["12/31/2024", "1/2/2025", "2/1/2025", "unknown"],
        ["28.12.99", "2.1.25", "1.2.25"],
        ["2025-04-20T09:00:00", "20/04/2025 21:00", "Sun 27 Apr 2025", "May 3, 2025", "20250504"],
        ["-10", "-9", "0.25", "0.5", "1,200", "1e4"],
        ["0,25", "0,5", "1.200,5"],
        ["9:30", "11:00 AM", "1:15 pm", "21:00"],
        ["Part 2", "Part 10", "Trailer", ""],
    ]
    sort_texts = "texts => sortRows(texts, { getText: String, ...inferColumnType(texts) }, false)"
    assert [page.evaluate(sort_texts, texts[::-1]) for texts in ascending_columns] == ascending_columns

    durations = page.evaluate("[0, 0.002, 0.4, 12.34, 59.96, 3725].map(formatDuration)")
    assert durations == ["0 s", "0.01 s", "0.40 s", "12.3 s", "0:01:00", "1:02:05"]

    times = [frame * 1001 / 60_000 for frame in range(0, 80_000, 599)]
    for start, rate in [(None, 25), ("23:59:30:12", 25), ("00:58:59;28", 30_000 / 1001), ("10:00:00;00", 59.94)]:
        query = "SELECT list_transform($times, lambda time: timecode_at($start::TEXT, $rate, time))"
        (expected,) = create_connection().execute(query, {"times": times, "start": start, "rate": rate}).fetchone()
        video = {"timecode": start, "timecode_rate": rate}
        script = "([video, times]) => times.map(time => formatTimecode(video, time))"
        assert page.evaluate(script, [video, times]) == expected
