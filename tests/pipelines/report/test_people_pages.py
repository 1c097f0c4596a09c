"""The People page and the page of one identity, in Chromium.

Each video has three tracks: 5 s of a person, who speaks for 4 s, and 1 s of a photo.
"""

import shlex

from playwright.sync_api import expect

PRESENTER = "<b>Presenter</b>"


def get_bar_titles(page):
    return [bar.get_attribute("title") for bar in page.locator(".bar:visible").all()]


def test_people_page_lists_totals_and_builds_commands(page, archive_url, archive_index):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(archive_url)
    page.get_by_role("link", name="People").click()

    expect(page.locator("#people tbody a")).to_have_text(["Identity 3", PRESENTER, "Identity 2"])
    row = page.get_by_role("row", name=PRESENTER)
    expect(row.locator(".number")).to_have_text(["10.0 s", "8.0 s", "2.0 s", "2", "6", "1"])
    row.scroll_into_view_if_needed()
    expect(row.locator("img[src^='data:image/jpeg']").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    name = "O'Presenter $(id) `x`"
    page.get_by_label("Select Identity 2").press("Space")
    page.get_by_label("Select Identity 3").press("Space")
    page.get_by_label("New name").first.fill(name)
    arguments = shlex.split(page.locator("#people-commands code").text_content())
    assert arguments == ["facetracks", "label", str(archive_index), "2", "3", "--merge", "--name", name]


def test_identity_page_plots_screen_time_and_links_to_appearances(page, archive_url):
    page.goto(f"{archive_url}#people")
    page.get_by_role("link", name=PRESENTER).click()
    expect(page.get_by_role("heading", name=PRESENTER)).to_be_focused()

    titles = get_bar_titles(page)
    assert (len(titles), titles[:2]) == (14, ["2025-04-20: 5.0 s", "2025-04-21: 0 s"])
    page.locator("#identity-chart select").select_option("channel")
    page.reload()
    expect(page.locator("#identity-appearances .name a")).to_have_text(["a.ts", "b.ts"])
    assert get_bar_titles(page) == ["One: 5.0 s", "Two: 5.0 s"]

    page.get_by_label("Split b.ts").check()
    expect(page.locator("#identity-commands code")).to_contain_text(f"1 --split {1:016x}")
    page.locator("#identity-appearances .appearance").nth(3).click()
    expect(page.get_by_role("heading", name="b.ts")).to_be_visible()
    expect(page.locator(".box")).to_have_text([PRESENTER])

    page.goto(f"{archive_url}#people/4")
    expect(page.get_by_role("heading", name="Identity 2")).to_be_visible()
    page.goto(f"{archive_url}#people/9")
    expect(page.get_by_role("alert")).to_contain_text("no identity \u201c9\u201d")


def test_people_page_says_how_to_identify(page, sample_report, sample_index):
    page.goto(f"{(sample_report / 'index.html').as_uri()}#people")

    command = page.locator("#people-notice code").text_content()

    assert shlex.split(command) == ["facetracks", "identify", str(sample_index)]
