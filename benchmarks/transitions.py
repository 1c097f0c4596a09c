"""Measure shot detection on generated transitions, on generated motion that is no transition, and on labeled clips.

CLIPS holds videos and, optionally, cuts.csv as for accuracy.py. Transitions join shots of two different videos.
"""

import argparse
import csv
import itertools
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from markdown_table import print_header, print_row

from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.transforms.detection.descriptors import compute_frame_thumbnail
from facetracks.transforms.tracking.shot_boundaries import detect_shot_boundaries
from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks

WIDTH = 128
HEIGHT = 72
BLACK = (0, 128, 128)  # YUV
FRAME_RATE = 25  # of generated video
DURATIONS_SECONDS = (0.25, 0.5, 1.0, 1.5)
MARGIN_FRAMES = 16  # before and after a transition
SHOT_FRAMES = round(max(DURATIONS_SECONDS) * FRAME_RATE) + 2 * MARGIN_FRAMES
CUT_TOLERANCE_FRAMES = 1
VIDEO_SUFFIXES = {".mp4", ".ts", ".mpg", ".mkv"}
DIRECTIONS = ("left", "right", "up", "down")
CORNERS = ("tl", "tr", "bl", "br")
XFADE_NAMES_BY_KIND = {
    "Wipe": [f"wipe{direction}" for direction in DIRECTIONS],
    "Corner wipe": [f"wipe{corner}" for corner in CORNERS],
    "Soft wipe": [f"smooth{direction}" for direction in DIRECTIONS],
    "Soft diagonal wipe": [f"diag{corner}" for corner in CORNERS],
    "Soft barn door": ["vertopen", "vertclose", "horzopen", "horzclose"],
    "Soft iris": ["circleopen", "circleclose"],
    "Clock": ["radial"],
    "Blinds": ["hlslice", "hrslice", "vuslice", "vdslice"],
    "Push": [f"slide{direction}" for direction in DIRECTIONS],
    "Slide over": [f"cover{direction}" for direction in DIRECTIONS],
    "Slide off": [f"reveal{direction}" for direction in DIRECTIONS],
    "Squeeze": ["squeezeh", "squeezev"],
    "Dissolve": ["fade"],
}
Y, X = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
# The pixels of a hard-edged wipe switch in the order of these values, or in the reverse order.
SWITCH_ORDERS_BY_KIND = {
    "Diagonal wipe": [X + Y, X - Y],
    "Barn door": [abs(X), abs(Y)],
    "Iris": [np.hypot(X * WIDTH, Y * HEIGHT), np.maximum(abs(X), abs(Y))],
}


class Clip(NamedTuple):
    name: str
    frame_rate: float
    thumbnails: np.ndarray
    frames: np.ndarray  # (n, HEIGHT, WIDTH, 3) YUV


def read_clip(path):
    chunks = plan_chunks(str(path), 3600)
    thumbnails = []
    frames = []
    for frame in itertools.chain.from_iterable(decode_chunk(chunk, allow_shortcuts=True) for chunk in chunks):
        thumbnails.append(compute_frame_thumbnail(frame.picture))
        yuv = frame.picture.resize(HEIGHT, WIDTH).transpose(1, 2, 0) + BLACK
        frames.append(yuv.round().clip(0, 255).astype(np.uint8))
    frame_rate = float(chunks[0].stream_info.frame_rate)
    return Clip(path.name, frame_rate, np.array(thumbnails), np.array(frames))


def find_shot_starts(thumbnails, frame_rate=FRAME_RATE, stride=1):
    """Return the frames that start a shot, if only every `stride`th frame is decoded."""
    frame_numbers = np.arange(len(thumbnails))
    offsets = frame_numbers % stride
    boundaries = detect_shot_boundaries(thumbnails[frame_numbers - offsets], offsets > 0, frame_rate)
    return np.flatnonzero(boundaries.starts_shot)


def compute_thumbnails(frames):
    return np.array([compute_frame_thumbnail(YuvImage.from_yuv(np.ascontiguousarray(frame))) for frame in frames])


def split_shots(clip):
    """Return the frames of each shot of `clip` that has at least `SHOT_FRAMES`."""
    shots = np.split(clip.frames, find_shot_starts(clip.thumbnails, clip.frame_rate))
    return [shot for shot in shots if len(shot) >= SHOT_FRAMES]


def sample_shots(shots_by_clip, frame_count, rng):
    """Return `frame_count` consecutive frames from each of two different clips."""
    excerpts = []
    for index in rng.choice(len(shots_by_clip), 2, replace=False):
        shot = shots_by_clip[index][rng.integers(len(shots_by_clip[index]))]
        start = rng.integers(len(shot) - frame_count + 1)
        excerpts.append(np.ascontiguousarray(shot[start : start + frame_count]))
    return excerpts


def render_xfade(names, first, second, progress, rng):
    """Join `first` to `second` with one of the transitions `names` of FFmpeg's xfade filter."""
    time_base = Fraction(1, FRAME_RATE)
    duration = (len(progress) - 2 * MARGIN_FRAMES) / FRAME_RATE
    graph = av.filter.Graph()
    options = f"video_size={WIDTH}x{HEIGHT}:pix_fmt=yuv444p:time_base={time_base}:frame_rate={FRAME_RATE}"
    sources = [graph.add("buffer", options) for _ in range(2)]
    xfade = graph.add("xfade", f"{rng.choice(names)}:duration={duration}:offset={MARGIN_FRAMES / FRAME_RATE}")
    for index, source in enumerate(sources):
        source.link_to(xfade, 0, index)
    xfade.link_to(graph.add("buffersink"))
    graph.configure()
    for source, frames in zip(sources, [first, second[MARGIN_FRAMES:]], strict=True):
        for frame_number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels.transpose(2, 0, 1)), "yuv444p")
            frame.pts = frame_number
            frame.time_base = time_base
            source.push(frame)
        source.push(None)
    return [graph.pull().to_ndarray().transpose(1, 2, 0) for _ in progress]


def render_wipe(switch_orders, first, second, progress, rng):
    order = switch_orders[rng.integers(len(switch_orders))] * rng.choice([-1, 1])
    switch_progress = np.interp(order, [order.min(), order.max()], [0.001, 0.999])
    return np.where((switch_progress < progress[:, None, None])[..., None], second, first)


def translate_frame(frame, offset, background):
    """Return `background` with `frame` on top, at an (x, y) `offset` in frame sizes."""
    transform = np.column_stack([np.eye(2), np.round(offset * np.array([WIDTH, HEIGHT]))])
    return cv2.warpAffine(frame, transform, (WIDTH, HEIGHT), background.copy(), borderMode=cv2.BORDER_TRANSPARENT)


def ease(progress):
    return progress * progress * (3 - 2 * progress)


def render_eased_push(directions, first, second, progress, rng):
    direction = rng.choice(directions) * rng.choice([-1, 1])
    black = np.full_like(first[0], BLACK)
    return [
        translate_frame(new, (fraction - 1) * direction, translate_frame(old, fraction * direction, black))
        for old, new, fraction in zip(first, second, ease(progress), strict=True)
    ]


def render_camera_motion(zoom_range, end_zoom_range, shutter, first, _, progress, rng):
    """Move a window across `first`. Zooms are magnifications, and `shutter` is the exposure in frame intervals."""
    zoom = rng.uniform(*zoom_range)
    end_zoom = rng.uniform(*end_zoom_range) if end_zoom_range else zoom
    start = rng.permutation([rng.integers(2), rng.uniform()])  # on an edge, as a fraction of the window's range
    end = np.where(start % 1 == 0, 1 - start, start + rng.choice([0, 1]) * (rng.uniform() - start))
    frames = []
    for frame, fraction, step in zip(first, ease(progress), np.gradient(ease(progress)), strict=True):
        exposures = []
        for time in fraction + step * np.linspace(-shutter / 2, shutter / 2, 5 if shutter else 1):
            scale = zoom + time * (end_zoom - zoom)
            offset = (start + time * (end - start)) * (1 - scale) * [WIDTH, HEIGHT]
            transform = np.column_stack([scale * np.eye(2), offset])
            exposures.append(cv2.warpAffine(frame, transform, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE))
        frames.append(np.mean(exposures, axis=0).astype(np.uint8))
    return frames


def render_passerby(first, second, progress, rng):
    """Move an ellipse of `second`, as high as the frame and 25% to 70% as wide, across `first`."""
    radius = rng.uniform(0.25, 0.7)
    is_inside = np.hypot(X / radius, (Y - 0.5) / 1.8) < 1
    mask = np.repeat(is_inside[..., None], 3, axis=2).astype(np.uint8)
    direction = np.array([rng.choice([-1, 1]), 0]) * (1 + radius)
    return [
        np.where(translate_frame(mask, offset, 0 * mask), translate_frame(person, offset, frame), frame)
        for frame, person, offset in zip(first, second, np.outer(progress - 0.5, direction), strict=True)
    ]


def render_lower_third(first, second, progress, rng):
    """Slide a part of `second` over the bottom 15% to 35% of `first`, from the side or from below."""
    top = rng.uniform(0.65, 0.85)
    start = rng.choice([[-1, top], [1, top], [0, 1]])
    offsets = start + np.outer(progress, np.array([0, top]) - start)
    return [translate_frame(second[0], offset, frame) for frame, offset in zip(first, offsets, strict=True)]


TRANSITION_RENDERERS = {
    **{kind: partial(render_wipe, orders) for kind, orders in SWITCH_ORDERS_BY_KIND.items()},
    **{kind: partial(render_xfade, names) for kind, names in XFADE_NAMES_BY_KIND.items()},
    "Eased push": partial(render_eased_push, [[1, 0], [0, 1]]),
    "Diagonal push": partial(render_eased_push, [[1, 1], [1, -1]]),
}
MOTION_RENDERERS = {
    "Pan or tilt": partial(render_camera_motion, (1.2, 2.2), None, 0),
    "Whip pan": partial(render_camera_motion, (1.8, 3.5), None, 0.5),
    "Zoom": partial(render_camera_motion, (1, 1.2), (1.5, 2.5), 0),
    "Passerby": render_passerby,
    "Sliding lower third": render_lower_third,
}


def generate_thumbnails(render, shots_by_clip, seconds, rng):
    """Return the thumbnails of a sequence in which an effect of `seconds` lies between two `MARGIN_FRAMES`."""
    effect_frames = round(seconds * FRAME_RATE)
    progress = (np.arange(-MARGIN_FRAMES, effect_frames + MARGIN_FRAMES) / effect_frames).clip(0, 1)
    return compute_thumbnails(render(*sample_shots(shots_by_clip, len(progress), rng), progress, rng))


def is_transition_detected(thumbnails, stride):
    """Return whether exactly one shot starts in a generated sequence, and does so within its transition."""
    starts = find_shot_starts(thumbnails, stride=stride)
    return len(starts) == 1 and MARGIN_FRAMES <= starts[0] < len(thumbnails) - MARGIN_FRAMES + stride


def has_shot_start(thumbnails, stride):
    return len(find_shot_starts(thumbnails, stride=stride)) > 0


def print_rates(title, renderers, predicate, shots_by_clip, sample_count):
    """Print the fraction of generated sequences that satisfy `predicate`, for each of the `renderers`."""
    rng = np.random.default_rng(0)
    print_header(title, *(f"{seconds} s" for seconds in DURATIONS_SECONDS), "All", "All, from every third frame")
    for kind, render in renderers.items():
        results = np.zeros((len(DURATIONS_SECONDS), sample_count, 2))
        for row, sample in np.ndindex(results.shape[:2]):
            thumbnails = generate_thumbnails(render, shots_by_clip, DURATIONS_SECONDS[row], rng)
            results[row, sample] = [predicate(thumbnails, stride) for stride in (1, 3)]
        rates = [*results[..., 0].mean(axis=1), *results.mean(axis=(0, 1))]
        print_row(kind, *(f"{rate:.2f}" for rate in rates))


def count_false_cuts(clips, cuts_path):
    """Count the shot starts that match neither a cut nor a gradual transition of `cuts_path`."""
    with cuts_path.open(newline="") as file:
        labeled_frames = {
            (row["video"], frame)
            for row in csv.DictReader(file)
            for frame in range(
                int(row["frame"]) - CUT_TOLERANCE_FRAMES, int(row["until"] or row["frame"]) + CUT_TOLERANCE_FRAMES + 1
            )
        }
    starts = {(clip.name, frame) for clip in clips for frame in find_shot_starts(clip.thumbnails, clip.frame_rate)}
    return len(starts - labeled_frames)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, metavar="CLIPS", help="a directory of videos")
    parser.add_argument("--samples", type=int, default=10, help="sequences for each kind and duration")
    arguments = parser.parse_args()

    clips = [read_clip(path) for path in sorted(arguments.clips.iterdir()) if path.suffix in VIDEO_SUFFIXES]
    cuts_path = arguments.clips / "cuts.csv"
    if cuts_path.exists():
        print(f"False cuts in {len(clips)} clips: {count_false_cuts(clips, cuts_path)}")
    shots_by_clip = [shots for clip in clips if (shots := split_shots(clip))]
    print_rates("Recall", TRANSITION_RENDERERS, is_transition_detected, shots_by_clip, arguments.samples)
    print_rates("False cut rate", MOTION_RENDERERS, has_shot_start, shots_by_clip, arguments.samples)


if __name__ == "__main__":
    main()
