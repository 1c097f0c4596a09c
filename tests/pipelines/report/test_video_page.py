"""The page of one video, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.reports import PlainHandler, RangeHandler, read_overview, serve_directory
from tests.support.videos import WIDTH

SHOW_NAME = "=a'[1] <b>&.mp4"


def open_video(page, report_directory, name=SHOW_NAME):
    page.goto((report_directory / "index.html").as_uri())
    page.get_by_role("link", name=name).click()


def wait_for_player(page, condition):
    page.wait_for_function(f"() => (video => video.readyState > 1 && {condition})(document.querySelector('video'))")


def expect_player_at(page, seconds, tolerance=0.05):
    """Wait until the player shows the frame at `seconds`, and is completely in view."""
    wait_for_player(page, f"!video.seeking && Math.abs(video.currentTime - {seconds}) < {tolerance}")
    expect(page.locator("video")).to_be_in_viewport(ratio=0.99)


def get_timeline_point(page, fraction):
    bounds = page.locator(".lane canvas").nth(1).bounding_box()
    return bounds["x"] + fraction * bounds["width"], bounds["y"] + bounds["height"] / 2


def get_box_centers(page):
    """Return the x coordinates of the centers of the boxes, in pixels of the video."""
    frame = page.locator("video").bounding_box()
    boxes = [box.bounding_box() for box in page.locator(".box").all()]
    return sorted((box["x"] + box["width"] / 2 - frame["x"]) * WIDTH / frame["width"] for box in boxes)


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 560}, {"width": 375, "height": 667}])
def test_links_seek_and_keep_the_player_in_view(page, sample_report, viewport):
    page.set_viewport_size(viewport)
    open_video(page, sample_report)
    page.locator(".person").first.click()
    appearances = page.locator("#appearance-list a")
    expect(appearances).to_contain_text(["00:00:00:00 \u2013 00:00:04:00", "00:00:04:00 \u2013 00:00:06:00"])
    expect(appearances.last).to_contain_text("2.0 s")

    for _ in range(2):  # a link also works a second time
        appearances.last.click()
        expect_player_at(page, 4)
        page.locator("#cue-list a").last.press("Enter")
        expect_player_at(page, 2)
    expect(page.locator("#cue-list a").last).to_be_focused()
    page.get_by_role("link", name="Shot 2 00:00:06:00").click()
    expect_player_at(page, 6)

    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    page.go_back()
    expect(page.locator("#videos")).to_be_visible()


def test_click_plays_and_address_follows_the_playhead(page, sample_report):
    open_video(page, sample_report)
    expect_player_at(page, 0)

    page.locator("#screen").click()
    page.wait_for_function("() => location.hash.split('@')[1] > 0.5")
    page.locator("#screen").click()
    wait_for_player(page, "video.paused && Math.abs(location.hash.split('@')[1] - video.currentTime) < 0.09")

    copied_url = page.url
    page.goto("about:blank")
    page.goto(copied_url)
    expect_player_at(page, float(copied_url.partition("@")[2]))


def test_timeline_seeks_and_pans_and_boxes_stay_in_full_screen(page, sample_report):
    open_video(page, sample_report)
    expect_player_at(page, 0)

    page.mouse.click(*get_timeline_point(page, 5.02 / 8))
    expect_player_at(page, 5)
    expect(page.locator("#playhead")).to_have_text(re.compile(r"0:05\.0\d"))
    assert get_box_centers(page) == pytest.approx([110, 340], abs=12)

    page.get_by_label("Zoom").fill("2")  # from 4 s to 6 s
    page.mouse.move(*get_timeline_point(page, 0.1))
    page.mouse.down()
    page.mouse.move(*get_timeline_point(page, 0.9), steps=2)
    page.mouse.up()
    expect(page.locator("#playhead")).to_be_hidden()
    page.get_by_label("Pan").press("ArrowRight")  # from 2.9 s
    page.mouse.click(*get_timeline_point(page, 0.75))
    expect_player_at(page, 4.4, tolerance=0.1)

    page.get_by_role("button", name="Full screen").click()
    expect(page.locator(":fullscreen .box span")).to_have_text([re.compile(r"Person \d")] * 2)
    assert page.locator("video").bounding_box()["height"] > 500
    assert get_box_centers(page) == pytest.approx([110, 340], abs=12)


def test_keyboard_reaches_every_control_and_keeps_it_visible(page, sample_report):
    page.set_viewport_size({"width": 375, "height": 667})
    open_video(page, sample_report)
    expect_player_at(page, 0)

    for key in ("Tab", "ArrowRight", "ArrowRight", "Tab", "Tab", "Enter"):  # two seconds on, and one frame back
        page.keyboard.press(key)
    expect_player_at(page, 1.96, tolerance=0.01)
    expect(page.locator("#clock")).to_contain_text("00:00:01:24")

    is_focus_visible = """() => {
        const { left, top, height } = document.activeElement.getBoundingClientRect();
        return document.activeElement.contains(document.elementFromPoint(left + 8, top + height / 2));
    }"""
    last_link = page.locator("#shot-list a").last
    for key, final_element in (("Tab", last_link), ("Shift+Tab", page.get_by_label("Zoom"))):
        while not final_element.evaluate("element => element === document.activeElement"):
            page.keyboard.press(key)
            assert page.evaluate(is_focus_visible)


def test_each_failure_shows_a_specific_message(page, sample_report, tmp_path):
    report_directory = shutil.copytree(sample_report, tmp_path / "report")
    videos = read_overview(report_directory)["videos"]
    show_id, empty_id, programme_id = videos["video_id"]
    (report_directory / f"data/{videos['file'][0]}.js").unlink()
    url = (report_directory / "index.html").as_uri()

    page.goto(f"{url}#{programme_id}@1")
    expect(page.locator("#player-message")).to_contain_text(re.compile("cannot play the format.*--proxies"))
    expect(page.locator("#speaker-note")).to_have_text("The speaker is unknown, because this video has no audio.")
    expect(page.locator(".box")).to_be_visible()

    for video_id, expected_message in [
        (show_id, f"data/{videos['file'][0]}.js is missing"),
        (empty_id, "empty.mp4 could not be indexed: the file is empty"),
        ("0123", "no video with the ID \u201c0123\u201d"),
    ]:
        page.goto(f"{url}#{video_id}@1")
        expect(page.get_by_role("alert")).to_contain_text(expected_message)
        expect(page.locator(".box:visible")).to_have_count(0)


def test_proxy_plays_from_the_file_system(page, proxy_report):
    open_video(page, proxy_report, "programme.mpg")

    page.get_by_role("link", name="Shot 1").click()

    expect_player_at(page, 2.4, tolerance=0.01)
    expect(page.locator(".box")).to_have_count(2)


@pytest.mark.parametrize(("handler_class", "is_downloaded"), [(RangeHandler, False), (PlainHandler, True)])
def test_proxy_plays_and_seeks_over_http(page, proxy_report, handler_class, is_downloaded):
    programme_id = read_overview(proxy_report)["videos"]["video_id"][-1]
    with serve_directory(proxy_report, handler_class) as url:
        page.goto(f"{url}#{programme_id}@5")
        expect_player_at(page, 5)

        page.get_by_role("button", name="Play").click()

        wait_for_player(page, "video.currentTime > 5.2")
        assert page.locator("video").get_attribute("src").startswith("blob:") == is_downloaded


def test_report_without_proxies_explains_itself_over_http(page, sample_report):
    with serve_directory(sample_report, PlainHandler) as url:
        page.goto(url)
        page.get_by_role("link", name=SHOW_NAME).click()

        expect(page.locator("#player-message")).to_contain_text("Over HTTP, only proxies can be played")
