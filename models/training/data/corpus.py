"""The training corpus of the bundled weights, and its fixed validation split."""

import csv
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from facetracks.models.arrays import FACE_COLUMN_COUNT, NO_FACES, FloatArray, Pixels
from facetracks.models.imaging.color import NEUTRAL_CHROMA
from facetracks.models.imaging.yuv_image import bgr_to_yuv
from facetracks.models.labels import Labels
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.models.training.data.graphics import draw_graphic
from facetracks.models.training.data.label_completion import complete_labels
from facetracks.models.training.data.labeled_image import LabeledImage
from facetracks.models.training.data.pseudo_labeler import PseudoLabeler

SOURCES = ("wider", "lfw", "helen", "caltech", "fairface", "nonface", "video", "portraits", "dialogue")
# Relative to the data directory.
STILLS_DIRECTORY = "stills/train"
FAIRFACE_DIRECTORY = "fairface/train"

_GRAPHIC_COUNT = 400
_FRAMES_PER_VIDEO = 40
_MIN_FRAME_STRIDE = 5
_DIALOGUE_FRAME_STRIDE = 30
_MAX_FRAME_SIZE = 720  # pixels
_HEAD_CROP_SIZE = 112  # pixels: twice what the refinement network resolves, and a quarter of the original's memory
_HEAD_CROP_SUBSAMPLING_STRIDE = 20
_TEST_HEAD_CROP_STRIDE = 8  # 5,000 of the 40,000
_VALIDATION_STRIDE_BY_VIDEO_SOURCE = {"video": 3, "dialogue": 5}
_SKIN_PIXELS_PER_IMAGE = 2000  # fixed, so that every person has the same weight


class _AnnotatedImage(NamedTuple):
    source: str
    name: str
    bgr: Pixels
    annotations: Labels  # as the data set gives them, with its `ignore` flag in the last column


def is_held_out(source: str, name: str) -> bool:
    """Return whether the image `name` is in the validation split.

    That is a tenth of the stills, a third of the videos and a fifth of the dialogue clips. All images of one LFW
    person, and all frames of one video, are in the same split.
    """
    if source in _VALIDATION_STRIDE_BY_VIDEO_SOURCE:
        video_name, _, _ = name.partition("@")
        return zlib.crc32(video_name.encode()) % _VALIDATION_STRIDE_BY_VIDEO_SOURCE[source] == 0
    group = name.rpartition("_")[0] if source == "lfw" else name
    return zlib.crc32(group.encode()) % 10 == 0


def is_test_head_crop(name: str) -> bool:
    """Return whether the FairFace file `name`, such as "16.jpg", is in neither the training nor validation split."""
    return int(Path(name).stem) % _TEST_HEAD_CROP_STRIDE == 0


def subsample_head_crops(images: Sequence[LabeledImage]) -> list[LabeledImage]:
    """Return `images` with few enough portraits that they do not dominate a sample or a statistic."""
    head_crops = [image for image in images if image.source == "portraits"]
    return [image for image in images if image.source != "portraits"] + head_crops[::_HEAD_CROP_SUBSAMPLING_STRIDE]


def load_corpus(
    data_directory: Path, label_cache_path: Path, sources: tuple[str, ...] = SOURCES, held_out_only: bool = False
) -> list[LabeledImage]:
    """Load the images of `sources` under `data_directory`, with their labels completed by pseudo-labeling.

    Labels are read from `label_cache_path`, and those that it lacks are added to it.
    """
    labels_by_key = dict(np.load(label_cache_path)) if label_cache_path.exists() else {}
    cached_count = len(labels_by_key)
    labeler = PseudoLabeler(data_directory / "models/yunet.onnx")
    images = []
    for source, name, bgr, annotations in read_sources(data_directory, sources):
        if held_out_only and not is_held_out(source, name):
            continue
        key = f"{source}:{name}"
        if key not in labels_by_key:
            labels_by_key[key] = complete_labels(labeler, source, bgr, annotations).astype(np.float32)
        images.append(LabeledImage.from_bgr(source, name, bgr, labels_by_key[key]))
    if len(labels_by_key) > cached_count:
        label_cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(label_cache_path, **labels_by_key)
    return images


def load_skin_colors(data_directory: Path) -> FloatArray:
    """Return (3, n) YUV colors with centered chroma from the training split of the skin segmentation set."""
    directory = data_directory / STILLS_DIRECTORY / "skin"
    samples = []
    for path in sorted((directory / "images").iterdir()):
        if is_held_out("skin", path.name):
            continue
        mask = _read_bgr(directory / "masks" / f"{path.stem}.png")[..., 0] > 127
        colors = bgr_to_yuv(_read_bgr(path))[mask]
        samples.append(colors[np.linspace(0, len(colors) - 1, _SKIN_PIXELS_PER_IMAGE).astype(int)])
    return np.asarray((np.concatenate(samples) - np.array([0.0, NEUTRAL_CHROMA, NEUTRAL_CHROMA])).T)


def _read_bgr(path: Path) -> Pixels:
    return np.asarray(cv2.imread(str(path)))


def read_sources(data_directory: Path, sources: tuple[str, ...]) -> Iterator[_AnnotatedImage]:
    for source in sources:
        if source == "portraits":
            yield from _read_head_crops(data_directory / FAIRFACE_DIRECTORY)
        elif source in _VALIDATION_STRIDE_BY_VIDEO_SOURCE:
            for path in sorted((data_directory / source / "train").iterdir()):
                if path.match("*.m*"):
                    yield from _read_video_frames(path, source)
        else:
            yield from _read_stills(data_directory / STILLS_DIRECTORY / source, source)


def _read_head_crops(directory: Path) -> Iterator[_AnnotatedImage]:
    for path in sorted(directory.iterdir()):
        if not is_test_head_crop(path.name):
            bgr = cv2.resize(_read_bgr(path), (_HEAD_CROP_SIZE, _HEAD_CROP_SIZE), interpolation=cv2.INTER_AREA)
            yield _AnnotatedImage("portraits", path.name, bgr, NO_FACES)


def _read_stills(directory: Path, source: str) -> Iterator[_AnnotatedImage]:
    """Yield the images of one data set. The first images of "nonface" each add a synthetic graphic."""
    rng = np.random.default_rng(0)
    annotations_by_name = _read_annotations(directory / "faces.csv")
    for index, path in enumerate(sorted((directory / "images").iterdir())):
        bgr = _read_bgr(path)
        annotations = np.array(annotations_by_name[path.name], np.float32).reshape(-1, FACE_COLUMN_COUNT)
        yield _AnnotatedImage(source, path.name, bgr, annotations)
        if source == "nonface" and index < _GRAPHIC_COUNT:
            yield _AnnotatedImage("graphics", path.name, draw_graphic(bgr, rng), NO_FACES)


def _read_annotations(csv_path: Path) -> defaultdict[str, list[list[float]]]:
    """Return the rows of `csv_path` by image name. A data set without faces has no such file."""
    rows_by_name = defaultdict(list)
    if csv_path.exists():
        for row in csv.DictReader(csv_path.read_text().splitlines()):
            rows_by_name[row["image"]].append([float(row[column] or "nan") for column in (*GEOMETRY_NAMES, "ignore")])
    return rows_by_name


def _read_video_frames(path: Path, source: str) -> Iterator[_AnnotatedImage]:
    """Yield evenly spaced frames, named FILE@FRAME_NUMBER."""
    capture = cv2.VideoCapture(str(path))
    frame_count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    stride = max(_MIN_FRAME_STRIDE, frame_count // _FRAMES_PER_VIDEO) if source == "video" else _DIALOGUE_FRAME_STRIDE
    for frame_number in range(frame_count):
        if capture.grab() and frame_number % stride == 0:
            _, frame = capture.retrieve()
            scale = min(1.0, _MAX_FRAME_SIZE / max(frame.shape))
            frame = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            yield _AnnotatedImage(source, f"{path.name}@{frame_number}", frame, NO_FACES)
