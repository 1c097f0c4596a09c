"""Take the README's screenshot of the report, for a synthetic interview like those in the tests."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from browser import open_browser_page
from video_files import FRAME_RATE

import facetracks

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.synthetic_speech import (
    generate_syllables,
    render_talking_frames,
    synthesize_voice,
    write_video_with_audio,
)

VIDEO_SECONDS = 16
CUT_SECONDS = (4, 12)
CUE_SECONDS = 3
CUE_TEXT_BY_START = {0: "A first caption.", 4: "A second, for the other face.", 9: "A third.", 12: "And a last one."}
VIEWPORT = {"width": 1200, "height": 800}
SELECTED_CUE_INDEX = 1
RENDER_WAIT_MILLISECONDS = 1000


def write_interview(path):
    """Write a video of three shots (the host, both people, the guest), with a caption file beside it."""
    host_syllables = generate_syllables(1, (0, 4), (9, 12))
    guest_syllables = generate_syllables(2, (4, 9), (12, 16))
    times = np.arange(VIDEO_SECONDS * FRAME_RATE) / FRAME_RATE
    host_times, two_shot_times, guest_times = np.split(times, np.multiply(CUT_SECONDS, FRAME_RATE))
    # Each person is a portrait name, the face's center x and y, its height, and its syllables.
    host = ("astronaut", 240, 95, 110, host_syllables)
    guest = ("admiral", 240, 95, 110, guest_syllables)
    both_people = (("astronaut", 125, 105, 90, host_syllables), ("admiral", 355, 105, 90, guest_syllables))
    frames = [
        *render_talking_frames(host_times, host, background="motorcycle_left.png", bust=True),
        *render_talking_frames(two_shot_times, *both_people, bust=True),
        *render_talking_frames(guest_times, guest, background="coffee.png", bust=True),
    ]
    audio = synthesize_voice(lambda time: host_syllables(time) + guest_syllables(time), VIDEO_SECONDS)
    write_video_with_audio(path, times, frames, audio)
    cues = [
        f"00:{start:02}.000 --> 00:{start + CUE_SECONDS:02}.000\n{text}\n" for start, text in CUE_TEXT_BY_START.items()
    ]
    path.with_suffix(".vtt").write_text("\n".join(["WEBVTT\n", *cues]))


def capture_video_page(report_path, video_name, output_path):
    with open_browser_page(VIEWPORT) as page:
        page.goto(report_path.as_uri())
        page.get_by_role("link", name=video_name).click()
        page.locator("#cue-list a").nth(SELECTED_CUE_INDEX).click()
        page.get_by_label("Position").press("ArrowRight")
        page.locator("#video-info").evaluate("element => element.remove()")  # it shows the temporary path
        page.get_by_role("heading", name=video_name).click()  # removes the focus ring
        page.wait_for_timeout(RENDER_WAIT_MILLISECONDS)
        page.screenshot(path=output_path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="a PNG file")
    output_path = parser.parse_args().output
    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(directory, "interview.mp4")
        write_interview(video_path)
        facetracks.index(video_path, Path(directory, "index"))
        report_path = facetracks.report(Path(directory, "index"), Path(directory, "report"))
        capture_video_page(Path(report_path), video_path.name, output_path)


if __name__ == "__main__":
    main()
