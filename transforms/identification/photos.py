"""Embeds the face in a user's photo. It runs in a worker process, since a decoder may crash on a damaged file."""

import cv2
import numpy as np

from facetracks.models.appearance.embedder import align_face
from facetracks.models.arrays import HEIGHT, Faces, FloatArray, Pixels, X
from facetracks.models.imaging.geometry import probability_to_logit
from facetracks.transforms.core.model_loader import load_detector
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.identification.embedders import load_selected_embedder
from facetracks.transforms.inputs.images import UnusableImageError, read_image
from facetracks.transforms.stills.detection import detect_faces_in_pixels

_MAX_PHOTO_SIZE = 1600  # pixels
_MIN_FACE_PIXELS = 24
_MIN_FACE_FRACTION = 0.04  # of the photo's longer side, in the first and faster search
_MIN_RELATIVE_HEIGHT = 1 / 3  # a face that is smaller than this fraction of the largest is in the background
_PADDING_FRACTION = 0.3


def warm_up() -> None:
    """Load the detector in the fork server, while the caller is still opening the index."""
    load_detector(Settings())


def embed_photo(index_path: str, embedder_id: str, path: str, face_number: int | None) -> FloatArray:
    """Return the unit embedding of the only face at `path`, or of the one that is `face_number` from the left.

    Raise `UnusableImageError` if there is no such face.
    """
    bgr = read_image(path)
    if (scale := _MAX_PHOTO_SIZE / max(bgr.shape)) < 1:
        size = [max(round(length * scale), 1) for length in bgr.shape[1::-1]]
        bgr = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    faces = _detect_foreground_faces(bgr, max(_MIN_FACE_PIXELS, _MIN_FACE_FRACTION * max(bgr.shape)))
    if not len(faces):  # the face may be distant, or lack the margin that the detector needs
        padding = round(_PADDING_FRACTION * min(bgr.shape[:2]))
        bgr = cv2.copyMakeBorder(bgr, padding, padding, padding, padding, cv2.BORDER_REPLICATE)
        faces = _detect_foreground_faces(bgr, _MIN_FACE_PIXELS)

    if not len(faces):
        raise UnusableImageError("no face was found")
    if face_number is None and len(faces) > 1:
        raise UnusableImageError(f"it shows {len(faces)} faces: crop it to one")
    if face_number is not None and face_number > len(faces):
        raise UnusableImageError(f"face (--face) must be at most {len(faces)} for this photo, got {face_number}")
    embedder = load_selected_embedder(index_path, embedder_id)
    return np.asarray(embedder.embed_faces([align_face(bgr, faces[(face_number or 1) - 1], embedder.input_size)])[0])


def _detect_foreground_faces(bgr: Pixels, min_face_pixels: float) -> Faces:
    """Return the faces from left to right."""
    faces = detect_faces_in_pixels(bgr, Settings(), probability_to_logit(Settings.min_score), min_face_pixels)
    faces = faces[faces[:, HEIGHT] >= _MIN_RELATIVE_HEIGHT * faces[:, HEIGHT].max(initial=0)]
    return np.asarray(faces[np.argsort(faces[:, X])])
