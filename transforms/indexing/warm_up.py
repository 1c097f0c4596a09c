"""Loads the kernels of indexing, or compiles them on the first run, by calling them on small synthetic inputs."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from subprocess import DEVNULL, Popen

import numpy as np

from facetracks.models.appearance.head_crop import encode_head_crop
from facetracks.models.arrays import LOGIT, Face
from facetracks.models.imaging.yuv_image import create_noise_image
from facetracks.models.numeric.jit import log_compilation
from facetracks.models.speaker.audio_features import BAND_COUNT
from facetracks.models.speaker.encoders import FEATURES_PER_STEP
from facetracks.models.speaker.model import load_default_speaker_model
from facetracks.models.speaker.synchrony import OFFSETS
from facetracks.models.speaker.turns import EncodedMouth
from facetracks.transforms.core.model_loader import load_detector, load_embedder
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.detection.descriptors import describe_faces
from facetracks.transforms.detection.observations import DETECTION_DTYPE, Observations
from facetracks.transforms.detection.short_term_tracker import ShortTermTracker, TrackletState
from facetracks.transforms.execution.fork_server import PYTHON_COMMAND
from facetracks.transforms.indexing.analysis import detect_in_frames
from facetracks.transforms.indexing.user_code import UserCode
from facetracks.transforms.tables.rows import build_partition, mark_best_faces
from facetracks.transforms.tracking.pushes import fit_push
from facetracks.transforms.tracking.tracker import Tracker
from facetracks.transforms.video.frame import Frame

_BLAS_MODULE = "scipy.linalg.cython_blas"
_FRAME_RATE = 25.0
_FRAME_COUNT = 30
_FACE = Face(16, 16, 32, 32, 24, 28, 40, 28, 32, 34, 32, 40)


def warm_up(settings: Settings | None = None) -> None:
    """Load the models and kernels that every chunk needs. On a first run, a second process compiles the others."""
    _import_numba_without_blas()
    settings = settings or Settings()
    image = create_noise_image()
    faces = np.array([_FACE], np.float32)
    with _compile_row_kernels_in_parallel():
        detect_in_frames([(Frame(image, 0.0), True)] * 2, settings, _FRAME_RATE, UserCode())
        tracker = ShortTermTracker(load_detector(settings), 0.0, _FRAME_RATE, settings.min_face)
        frame_offsets = np.array([0, 10, 20])  # far enough apart that a measurement is due
        tracker.track_faces([image] * 3, frame_offsets, TrackletState().add_faces(faces))
        describe_faces([image], faces)
        encode_head_crop(image, faces[0])
    load_embedder(settings)


def _import_numba_without_blas() -> None:
    """Import `numba.np.arraymath` without SciPy's BLAS, which takes 0.25 s and serves only its `np.correlate`."""
    if _BLAS_MODULE not in sys.modules:
        sys.modules[_BLAS_MODULE] = None  # type: ignore[assignment]  # importing it now raises `ImportError`
        importlib.import_module("numba.np.arraymath")
        del sys.modules[_BLAS_MODULE]


@contextmanager
def _compile_row_kernels_in_parallel() -> Iterator[None]:
    """If the `with` block compiles a kernel, run this module in another process, and wait for it after the block."""
    command = [*PYTHON_COMMAND, "-m", __name__]
    with ExitStack() as processes, log_compilation(lambda: processes.enter_context(Popen(command, stdin=DEVNULL))):
        yield


def warm_up_row_kernels() -> None:
    """Call the kernels that build rows from observations."""
    random = np.random.default_rng(0)
    frame_records = Observations.create_lost_frames(_FRAME_COUNT).frame_records
    frame_records["thumbnail"] = random.integers(256, size=frame_records["thumbnail"].shape)
    detections = np.zeros(_FRAME_COUNT, DETECTION_DTYPE)
    detections["frame"] = np.arange(_FRAME_COUNT)
    detections["face"] = _FACE
    detections["face"][:, LOGIT] = 5
    detections["appearance"] = np.arange(_FRAME_COUNT)[:, None]  # so that the tracker looks for a transition
    tracker = Tracker(Settings(), (1, 1), _FRAME_RATE)
    tracker.push(Observations(frame_records, detections), np.zeros(_FRAME_COUNT, np.bool_))
    finalized = tracker.flush()
    intervals = (np.arange(_FRAME_COUNT)[:, None] + [0, 1]) / _FRAME_RATE
    mark_best_faces(build_partition("", 0, 0, intervals, finalized.starts_shot, finalized.faces, audio=None))
    fit_push(frame_records["thumbnail"][:3].copy())

    model = load_default_speaker_model()
    mouth = model.encoders.encode_mouth(detections["mouth"].copy(), np.arange(_FRAME_COUNT, dtype=np.float64))
    log_energies = np.zeros((FEATURES_PER_STEP * _FRAME_COUNT + len(OFFSETS), BAND_COUNT), np.float32)
    model.predict([EncodedMouth(0, mouth)], model.encoders.encode_audio(log_energies))


if __name__ == "__main__":
    gc.disable()  # the compiler creates many objects and little garbage
    warm_up_row_kernels()
