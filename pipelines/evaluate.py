"""`facetracks evaluate`: accuracy, recall and false positives of a detector on labeled images."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import LOGIT, Array, Faces, FloatArray, Mask
from facetracks.models.evaluation import match_detections
from facetracks.models.imaging.geometry import probability_to_logit
from facetracks.models.labels import LANDMARK_WEIGHT
from facetracks.pipelines.detect import process_images
from facetracks.pipelines.labeled_images import read_labeled_images
from facetracks.transforms import storage
from facetracks.transforms.core.settings import DEFAULT_MIN_FACE_PIXELS, Settings

PLOT_FORMATS = ("png", "svg", "pdf")
_PLOT_COLOR_COUNT = 10  # Matplotlib's color cycle repeats after this many curves


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`."""

    name: str  # the method, or the name of the model file
    images: int  # the number of images that were read
    faces: int  # the number of labeled faces, without the ignored ones
    accuracy: float | None  # as the IBM paper defines it; None if no eyes are labeled
    found: int  # true positives at `min_score`
    false_alarms: int  # false positives at `min_score`
    curve: Array  # int (n, 2): cumulative false positives and true positives, by descending threshold
    failed: list[tuple[str, str]]  # (path, reason) for each unusable image

    @property
    def recall(self) -> float:
        """The fraction of the labeled faces that are detected at `min_score`."""
        return self.found / max(self.faces, 1)

    def recall_at(self, false_alarms_an_image: float) -> float:
        """Return the highest recall at which the false positives per image do not exceed `false_alarms_an_image`."""
        false_positives, true_positives = self.curve.T
        is_within_limit = false_positives <= false_alarms_an_image * self.images
        return float(true_positives[is_within_limit].max(initial=0) / max(self.faces, 1))


def evaluate(
    folder: storage.PathLike,
    *,
    labels: storage.PathLike | None = None,
    method: str | None = None,
    model: storage.PathLike | None = None,
    min_score: float = Settings.min_score,
    min_face: float = DEFAULT_MIN_FACE_PIXELS,
    processes: int | None = None,
    progress: Callable[[float], object] | None = None,
) -> Evaluation:
    """Run `method`, or the model file `model`, on the images under `folder`, and compare with their labels.

    `labels` defaults to `faces.csv` in `folder`. `min_face` is in pixels. `progress` receives the completed fraction.
    """
    settings = Settings(min_score=min_score, model=model, method=method)
    return evaluate_images(read_labeled_images(folder, labels), settings, min_face, processes, progress)


def evaluate_images(
    labels_by_image: Mapping[str, Faces],
    settings: Settings,
    min_face_pixels: float,
    processes: int | None = None,
    progress: Callable[[float], object] | None = None,
) -> Evaluation:
    """Evaluate the detector that `settings` selects on the image files that are the keys of `labels_by_image`."""
    logit_arrays = [np.empty(0)]
    true_positive_masks = [np.empty(0, np.bool_)]
    localization_results = []
    face_count = 0
    failed = []
    results = process_images("detect_faces_in_file", labels_by_image, settings, min_face_pixels, processes, progress)
    for result in results:
        if result.error is not None:
            failed.append((storage.redact_path(result.path), result.error))
            continue
        labels = labels_by_image[result.path]
        face_count += int((labels[:, LANDMARK_WEIGHT] >= 0).sum())
        match = match_detections(result.value, labels)
        logit_arrays.append(result.value[match.scored_indices, LOGIT])
        true_positive_masks.append(match.is_true_positive)
        if match.is_localized is not None:
            localization_results.append(match.is_localized)

    logits = np.concatenate(logit_arrays)
    is_true_positive = np.concatenate(true_positive_masks)
    is_accepted = logits >= probability_to_logit(settings.min_score)
    return Evaluation(
        name=_get_display_name(settings),
        images=len(labels_by_image) - len(failed),
        faces=face_count,
        accuracy=sum(localization_results) / len(localization_results) if localization_results else None,
        found=int((is_accepted & is_true_positive).sum()),
        false_alarms=int((is_accepted & ~is_true_positive).sum()),
        curve=_compute_curve(logits, is_true_positive),
        failed=failed,
    )


def plot_recall_curves(evaluations: Sequence[Evaluation], output: storage.PathLike) -> None:
    """Plot recall against false positives per image, with a dot at `min_score`.

    The extension of `output` selects one of `PLOT_FORMATS`.
    """
    from matplotlib.figure import Figure

    figure = Figure((8, 5), dpi=120, layout="constrained")
    axes = figure.subplots()
    for index, evaluation in enumerate(evaluations):
        image_count = max(evaluation.images, 1)
        false_positives, true_positives = np.vstack([[0, 0], evaluation.curve]).T
        color = f"C{index}"
        # Matplotlib omits a label that starts with "_" from the legend, and parses "$" as math.
        label = " " + evaluation.name.replace("$", r"\$")
        axes.plot(
            false_positives / image_count,
            true_positives / max(evaluation.faces, 1),
            color=color,
            linestyle="-" if index < _PLOT_COLOR_COUNT else "--",
            label=label,
        )
        axes.plot(evaluation.false_alarms / image_count, evaluation.recall, "o", color=color)
    axes.set_xscale("symlog", linthresh=0.01)
    axes.set(xlabel="False alarms per image", ylabel="Recall", xlim=(0, 30), ylim=(0, 1.01))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)

    output_path = storage.resolve_path(output)
    _, _, extension = output_path.rpartition(".")
    buffer = io.BytesIO()
    figure.savefig(buffer, format=extension.lower())
    storage.write_atomically(output_path, buffer.getvalue(), staging_directory=os.path.dirname(output_path))


def _compute_curve(logits: FloatArray, is_true_positive: Mask) -> Array:
    """Return the (n, 2) cumulative counts of false and true positives, by descending logit."""
    order = np.lexsort((is_true_positive, -logits))  # in a tie, false positives come first
    return np.column_stack([np.cumsum(~is_true_positive[order]), np.cumsum(is_true_positive[order])])


def _get_display_name(settings: Settings) -> str:
    if settings.model:
        return os.path.basename(storage.redact_path(str(settings.model)))
    return settings.method or "default"
