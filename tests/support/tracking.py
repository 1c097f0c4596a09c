"""Helpers for the tests of face detection and tracking in synthetic video."""

import itertools

from facetracks import Settings
from facetracks.models.loader import load_default_detector
from facetracks.transforms.detection.video_detector import VideoFaceDetector
from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks
from tests.support.commands import index_in_process
from tests.support.videos import write_video

FRAME_RATE = 25
# Two different people at the same position, as arguments of `render_scene`.
FIRST_PERSON = ("astronaut", 240, 130, 100)
SECOND_PERSON = ("admiral", 240, 130, 100)


def index_frames(directory, frames, **settings):
    """Encode RGB `frames` as a video in `directory`, index it, and return the rows of each table."""
    return index_in_process(write_video(directory / "clip.mp4", frames), **settings)


def group_faces_by_track(tables):
    return [list(rows) for _, rows in itertools.groupby(tables["faces"], lambda face: face["track_id"])]


def get_interpolated_frames(tables):
    return [face["frame"] for face in tables["faces"] if face["interpolated"]]


def get_best_faces(tables):
    """Return the best face of each frame, in frame order."""
    return sorted((face for face in tables["faces"] if face["is_best"]), key=lambda face: face["frame"])


def decode_frames(path):
    return [frame for chunk in plan_chunks(str(path), 60) for frame in decode_chunk(chunk)]


def create_video_detector(**settings):
    return VideoFaceDetector(load_default_detector(), Settings(**settings), FRAME_RATE)


def detect_faces(frames, is_kept=lambda number: True, **settings):
    """Return the observations of decoded `frames`, of which those whose number fails `is_kept` are dropped."""
    detector = create_video_detector(**settings)
    for number, frame in enumerate(frames):
        if is_kept(number):
            detector.push(frame)
        else:
            detector.drop(frame)
    detector.flush()
    return detector.take_observations()
