"""Users' per-face columns: computed from pixels during detection, and joined to `faces` after tracking."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.arrays import CENTER_X, CENTER_Y, GEOMETRY, LOGIT, Face, Records
from facetracks.models.imaging.geometry import logit_to_probability, scale_faces, to_windows
from facetracks.transforms.detection.observations import DETECTION_DTYPE
from facetracks.transforms.indexing.user_code import UserCodeError, UserFunction
from facetracks.transforms.video.frame import Frame

# These identify a detection. Its center is in fractions of the image.
_KEY_COLUMNS = ("frame", "_center_x", "_center_y")


def create_face_values(columns: Sequence[tuple[pa.Field, UserFunction]]) -> pa.Table:
    """Return an empty table of the schema that `compute_face_values` returns."""
    return compute_face_values(np.empty(0, DETECTION_DTYPE), [], columns)


def compute_face_values(
    detections: Records, frames: Sequence[Frame], columns: Sequence[tuple[pa.Field, UserFunction]]
) -> pa.Table:
    """Return a row of `_KEY_COLUMNS` and `columns` for each detection. Its `frame` field indexes `frames`."""
    arguments = []
    for detection in detections:
        frame = frames[int(detection["frame"])]
        face_row = scale_faces(detection["face"], *frame.picture.size)
        score = float(logit_to_probability(face_row[LOGIT]))
        arguments.append((frame, Face._make([*face_row[GEOMETRY].tolist(), score])))

    windows = to_windows(detections["face"])
    keys = detections["frame"], windows[:, CENTER_X], windows[:, CENTER_Y]
    table = pa.table({name: np.ascontiguousarray(values) for name, values in zip(_KEY_COLUMNS, keys)})
    for field, function in columns:
        values = [function(frame, face) for frame, face in arguments]
        try:
            table = table.append_column(field.name, pa.array(values, field.type))
        except (pa.ArrowException, OverflowError) as error:
            raise UserCodeError(f"face column {field.name} must have type {field.type}: {error}") from None
    return table


def shift_frames(face_values: pa.Table, frame_count: int) -> pa.Table:
    return face_values.set_column(0, "frame", pc.add(face_values["frame"], frame_count))


def join_face_values(faces: pa.Table, face_values: pa.Table, display_size: tuple[int, int]) -> pa.Table:
    """Append the users' columns to `faces`, from the nearest detection in each frame. Interpolated rows get null."""
    width, height = display_size
    x, y, w, h = (faces[name].to_numpy() for name in ("x", "y", "w", "h"))
    face_centers = (x + w / 2) / width + 1j * (y + h / 2) / height
    frames, center_x, center_y = (face_values[name].to_numpy() for name in _KEY_COLUMNS)
    detection_centers = center_x + 1j * center_y

    starts = np.searchsorted(frames, faces["frame"].to_numpy(), "left")
    ends = np.searchsorted(frames, faces["frame"].to_numpy(), "right")
    is_measured = (ends > starts) & ~faces["interpolated"].to_numpy()
    value_indices = starts.copy()
    for row in np.flatnonzero(is_measured & (ends - starts > 1)):
        value_indices[row] += np.abs(detection_centers[starts[row] : ends[row]] - face_centers[row]).argmin()

    values = face_values.drop_columns(list(_KEY_COLUMNS)).take(pa.array(value_indices, mask=~is_measured))
    for name in values.column_names:
        faces = faces.append_column(name, values[name])
    return faces
