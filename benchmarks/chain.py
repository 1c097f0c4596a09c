"""Time `facetracks index` beside a chain of open tools that computes the same tables, on one thread.

The chain is PySceneDetect for shots, YuNet for faces, LR-ASD for speakers and EdgeFace for people. It decodes the video
only once, clusters nothing and writes nothing, which favors it. It needs `pip install --no-deps scenedetect`.
"""

import argparse
import itertools
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import av
import cv2
import numpy as np
from markdown_table import print_header, print_row
from peers import create_yunet, read_frames
from scenedetect import ContentDetector, FrameTimecode
from timing import FACETRACKS, measure_interleaved

from facetracks.models.appearance.embedder import ARCFACE_SIZE, Embedder, align_face
from facetracks.models.arrays import BOX
from facetracks.models.imaging.geometry import compute_iou
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.models.training.speaker.teacher import CROP_SCALE, CROP_SHIFT, CROP_SIZE, Teacher

SHOT_DETECTION_SIZE = 256, 144  # as in PySceneDetect's own pipeline
MIN_TRACK_IOU = 0.5
MIN_TRACK_FRAMES = 10  # as in LR-ASD's own pipeline
EMBEDDING_FRAME_OFFSETS = (0, 4, 8)
CHAIN_TIME_RATIO = 4  # an estimate, for the lengths of the time slices


@dataclass
class Track:
    face: np.ndarray
    frame_numbers: list = field(default_factory=list)
    mouth_crops: list = field(default_factory=list)
    aligned_faces: list = field(default_factory=list)

    def add_face(self, face, frame_number, bgr, gray):
        if len(self.frame_numbers) in EMBEDDING_FRAME_OFFSETS:
            self.aligned_faces.append(align_face(bgr, face, ARCFACE_SIZE))
        x, y, width, height = face[BOX].tolist()
        size = max(width, height)
        crop_size = round(CROP_SCALE * size)
        crop = cv2.getRectSubPix(gray, (crop_size, crop_size), (x + width / 2, y + height / 2 + CROP_SHIFT * size))
        self.mouth_crops.append(cv2.resize(crop, (CROP_SIZE, CROP_SIZE)))
        self.frame_numbers.append(frame_number)
        self.face = face


def generate_tracks(video_path, yunet_path, frame_rate):
    """Link each face to the one that it overlaps in the previous frame of its shot."""
    detect_faces = create_yunet(yunet_path, with_landmarks=True)
    shot_detector = ContentDetector()
    open_tracks = []
    for number, bgr in read_frames(video_path, "bgr24", lambda _: True):
        cuts = shot_detector.process_frame(FrameTimecode(number, frame_rate), cv2.resize(bgr, SHOT_DETECTION_SIZE))
        gray = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
        continued_tracks = []
        for face in detect_faces(bgr).astype(np.float32):
            ious = [0 if cuts else compute_iou(track.face[None], face[None]).item() for track in open_tracks]
            track = open_tracks.pop(np.argmax(ious)) if max(ious, default=0) > MIN_TRACK_IOU else Track(face)
            track.add_face(face, number, bgr, gray)
            continued_tracks.append(track)
        yield from open_tracks
        open_tracks = continued_tracks
    yield from open_tracks


def run_chain(video_path, model_directory):
    with av.open(video_path) as container:
        frame_rate = float(container.streams.video[0].guessed_rate)
        resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
        audio_frames = itertools.chain.from_iterable(map(resampler.resample, container.decode(audio=0)))
        samples = np.concatenate([frame.to_ndarray()[0] for frame in audio_frames])
    teacher = Teacher(model_directory / "lr-asd")
    embedder = Embedder((model_directory / "edgeface_xs.onnx").read_bytes())
    for track in generate_tracks(video_path, model_directory / "yunet.onnx", frame_rate):
        if len(track.frame_numbers) >= MIN_TRACK_FRAMES:
            times = np.array(track.frame_numbers) / frame_rate
            start, end = np.rint(times[[0, -1]] * SAMPLE_RATE).astype(int)
            teacher.predict_logits(times - times[0], np.array(track.mouth_crops), samples[start:end])
            embedder.embed_faces(track.aligned_faces)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a directory with yunet.onnx, edgeface_xs.onnx and lr-asd")
    parser.add_argument("video", help="a video with audio")
    parser.add_argument("--chain-only", action="store_true", help="run the chain, without measuring it")
    arguments = parser.parse_args()
    if arguments.chain_only:
        run_chain(arguments.video, arguments.models)
        return

    with tempfile.TemporaryDirectory() as directory:
        commands = {
            "facetracks": (FACETRACKS, "index", arguments.video, "--output", directory),
            "The chain": (sys.executable, __file__, arguments.models, arguments.video, "--chain-only"),
        }
        usages = measure_interleaved(commands, {"facetracks": 1, "The chain": CHAIN_TIME_RATIO})
    print_header("Command", "CPU (s)", "Ratio")
    for name, usage in usages.items():
        print_row(name, f"{usage.cpu_seconds:.1f}", f"{usage.cpu_seconds / usages['facetracks'].cpu_seconds:.2f}")


if __name__ == "__main__":
    main()
