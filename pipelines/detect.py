"""`facetracks detect`: face detection in still images."""

import csv
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from facetracks.models.arrays import NO_FACES, Array, Faces, Pixels
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.pipelines.inputs import Inputs, list_images
from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError, UsageError
from facetracks.transforms.core.settings import DEFAULT_MIN_FACE_PIXELS, Settings
from facetracks.transforms.execution import worker_pool

# Only the workers import this module: it loads the compiler and the inference runtime.
_WORKER_MODULE = "facetracks.transforms.stills.detection"
_IMAGE_TIMEOUT_SECONDS = 600
_THREADS_PER_WORKER = 2  # keeps the next call queued while a worker is busy
_FACE_COLUMN_NAMES = ("score", *GEOMETRY_NAMES)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_SCORE_DECIMALS = 5
_MAX_HEADER_BYTES = 1000


@dataclass(frozen=True)
class Detections:
    """The result of `detect`."""

    faces: pa.Table  # image, score, box and landmarks; by descending score within each image
    images: int  # the number of images that were read
    failed: list[tuple[str, str]]  # (path, reason) for each unusable image

    def write_csv(self, path: storage.PathLike) -> None:
        """Write `faces` to `path` as CSV. The result is a valid labels file for `train` and `evaluate`."""
        buffer = io.StringIO()
        writer = csv.writer(buffer)
        writer.writerow(self.faces.column_names)
        for image_path, score, *geometry in zip(*self.faces.to_pydict().values()):
            writer.writerow([_escape_formula(image_path), round(score, _SCORE_DECIMALS), *geometry])
        output_path = storage.resolve_path(path)
        storage.write_atomically(
            output_path, buffer.getvalue().encode(), staging_directory=os.path.dirname(output_path)
        )


@dataclass(frozen=True)
class ImageResult:
    """The outcome of a worker function for one image file."""

    path: str
    value: Any  # None if `error` is set
    error: str | None = None  # why the image is unusable


def detect(
    inputs: Inputs,
    *,
    method: str | None = None,
    model: storage.PathLike | None = None,
    min_score: float = Settings.min_score,
    min_face: float = DEFAULT_MIN_FACE_PIXELS,
    processes: int | None = None,
    progress: Callable[[float], object] | None = None,
) -> Detections:
    """Detect faces of at least `min_face` pixels in `inputs`: image files, directories and glob patterns.

    An unusable image raises nothing and is listed in `failed`. `progress` receives the completed fraction.
    """
    settings = Settings(min_score=min_score, model=model, method=method)
    paths = list_images(inputs)
    image_column = []
    column_batches = []
    failed = []
    labels_by_image = dict.fromkeys(paths, NO_FACES)
    for result in process_images("detect_columns_in_file", labels_by_image, settings, min_face, processes, progress):
        display_path = storage.redact_path(result.path)
        if result.error is not None:
            failed.append((display_path, result.error))
            continue
        image_column += [display_path] * len(result.value["score"])
        column_batches.append(result.value)
    table = _build_face_table(column_batches).add_column(0, "image", pa.array(image_column, pa.string()))
    return Detections(faces=table, images=len(paths) - len(failed), failed=failed)


def find_faces(
    rgb: Pixels,
    *,
    method: str | None = None,
    model: storage.PathLike | None = None,
    min_score: float = Settings.min_score,
    min_face: float = DEFAULT_MIN_FACE_PIXELS,
) -> pa.Table:
    """Return the score, box and landmarks of each face in the uint8 (height, width, 3) array `rgb`, best first."""
    from facetracks.models.imaging.geometry import probability_to_logit
    from facetracks.transforms.stills.detection import detect_faces_in_pixels
    from facetracks.transforms.tables.quantization import to_face_columns

    settings = Settings(min_score=min_score, model=model, method=method)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise UsageError(
            f"rgb must be a non-empty uint8 array of shape (height, width, 3), got {rgb.dtype} of shape {rgb.shape}"
        )
    bgr = np.ascontiguousarray(rgb[..., ::-1])
    faces = detect_faces_in_pixels(bgr, settings, probability_to_logit(min_score), min_face)
    return _build_face_table([to_face_columns(faces)])


def validate_csv_output(output_path: str) -> None:
    """Raise `UsageError` if `output_path` exists locally and is not output of `detect`: a labels file, for example."""
    if os.path.exists(output_path) and not _is_empty_or_detect_output(output_path):
        raise UsageError(f"--output would overwrite {output_path}, which is not a CSV file written by `detect`")


def process_images(
    function_name: str,
    labels_by_image: Mapping[str, Faces],
    settings: Settings,
    min_face_pixels: float,
    processes: int | None,
    progress: Callable[[float], object] | None,
) -> Iterator[ImageResult]:
    """Run a function of `_WORKER_MODULE` in worker processes, and yield its result for each image, in order.

    The labels are only validated against the image's size. Pass `NO_FACES` for an unlabeled image.
    """
    function = worker_pool.FunctionReference(function_name, _WORKER_MODULE)
    storage_options = storage.get_options()

    def process_image(path: str) -> ImageResult:
        arguments = (path, labels_by_image[path], settings, min_face_pixels)
        try:
            with storage.use_options(storage_options):
                value = pool.run(function, *arguments, timeout_seconds=_IMAGE_TIMEOUT_SECONDS)
        except (InputError, worker_pool.WorkerError) as error:
            return ImageResult(path, None, str(error))
        return ImageResult(path, value)

    worker_count = processes or worker_pool.get_cpu_count()
    with worker_pool.open_worker_pool(worker_count, _WORKER_MODULE) as pool:
        if settings.model:  # An unusable model fails the call, and not each image.
            warm_up = worker_pool.FunctionReference("warm_up", _WORKER_MODULE)
            pool.run(warm_up, settings, timeout_seconds=worker_pool.BASE_TIMEOUT_SECONDS)
        with ThreadPoolExecutor(_THREADS_PER_WORKER * pool.size) as executor:
            for completed_count, result in enumerate(executor.map(process_image, labels_by_image), 1):
                yield result
                if progress:
                    progress(completed_count / len(labels_by_image))


def _build_face_table(column_batches: Sequence[Mapping[str, Array]]) -> pa.Table:
    return pa.table(
        {name: pa.chunked_array([batch[name] for batch in column_batches], pa.float32()) for name in _FACE_COLUMN_NAMES}
    ).combine_chunks()


def _escape_formula(path: str) -> str:
    """Prefix `path` with "./" if a spreadsheet would evaluate it as a formula. It still names the same file."""
    return f"./{path}" if path.startswith(_FORMULA_PREFIXES) else path


def _is_empty_or_detect_output(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        first_line = file.readline(_MAX_HEADER_BYTES).strip()
    expected_header = ",".join(("image", *_FACE_COLUMN_NAMES)).encode()
    return first_line in (b"", expected_header)
