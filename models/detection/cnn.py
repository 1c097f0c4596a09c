"""The convolutional networks that classify a window and regress its face's box and landmarks."""

import numpy as np
import onnxruntime

from facetracks.models.arrays import (
    CENTER_X,
    EYES,
    FACE_COLUMN_COUNT,
    LEFT_EYE_X,
    LOGIT,
    MOUTH_X,
    NOSE_X,
    RIGHT_EYE_X,
    SIZE,
    WIDTH,
    Faces,
    FloatArray,
    Windows,
    X,
)
from facetracks.models.imaging.geometry import to_square_boxes
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import jit_kernel
from facetracks.models.numeric.simd import compute_mean_and_std

CROP_SCALE = 1.45  # the side of a crop, in window sizes
OFFSET_UNIT = 0.2  # the unit of a network's geometric outputs, in window sizes
_BATCH_SIZE = 32  # the activations of a larger batch would not fit in the CPU cache
_MIN_LOG_SCALE = -1.5  # limits of a box's width and height, relative to the window size
_MAX_LOG_SCALE = 1.0
_STD_OFFSET = 4  # gray levels; limits the amplification of noise in a flat crop
_COMPRESSION = 0.2  # normalized values saturate at the reciprocal, which limits the effect of a bright background
_LOG_ERRORS_ONLY = 3  # an ONNX Runtime severity level
_X_COLUMNS = [X, LEFT_EYE_X, RIGHT_EYE_X, NOSE_X, MOUTH_X]


class FaceNetwork:
    """An ONNX graph that maps (n, 3, input_size, input_size) crops to (n, FACE_COLUMN_COUNT) outputs.

    The outputs are the box center, the log of the box size and the landmarks, relative to the window, and the logit.
    """

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # It would retain an allocation plan for every batch size.
        options.log_severity_level = _LOG_ERRORS_ONLY
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._output_names = [self._session.get_outputs()[0].name]
        self.input_size: int = self._session.get_inputs()[0].shape[-1]

    def __call__(self, image: YuvImage, windows: Windows) -> Faces:
        """Return the predicted face for each window."""
        faces = np.empty((len(windows), FACE_COLUMN_COUNT), np.float32)
        for start in range(0, len(windows), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            faces[batch] = self.predict_crops(self.extract_crops(image, windows[batch]), windows[batch])
        return faces

    def predict_with_flip(self, image: YuvImage, windows: Windows) -> Faces:
        """Return the mean of the predictions for each window and for its mirror image, which is more accurate."""
        faces = np.empty((len(windows), FACE_COLUMN_COUNT), np.float32)
        for start in range(0, len(windows), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            crops = self.extract_crops(image, windows[batch])
            flipped_faces = self.predict_crops(np.ascontiguousarray(crops[..., ::-1]), windows[batch])
            _mirror_faces(flipped_faces, windows[batch])
            faces[batch] = (self.predict_crops(crops, windows[batch]) + flipped_faces) / 2
        return faces

    def extract_crops(self, image: YuvImage, windows: Windows) -> FloatArray:
        """Return the normalized network inputs for `windows`."""
        crops = image.sample_boxes(to_square_boxes(windows, CROP_SCALE), self.input_size, self.input_size)
        normalize_crops(crops)
        return crops

    def predict_crops(self, crops: FloatArray, windows: Windows) -> Faces:
        """Run the network on the `crops` of `windows`, and return faces in image coordinates."""
        (outputs,) = self._session.run(self._output_names, {"crops": crops})
        return _decode_outputs(outputs, windows)


def _mirror_faces(faces: Faces, windows: Windows) -> None:
    """Reflect each face in place about the vertical center line of its window."""
    faces[:, X] += faces[:, WIDTH]  # The right edge becomes the left edge.
    faces[:, _X_COLUMNS] = 2 * windows[:, CENTER_X, None] - faces[:, _X_COLUMNS]
    faces[:, EYES] = np.roll(faces[:, EYES], 2, axis=1)  # The eyes swap sides.


@jit_kernel
def normalize_crops(crops: FloatArray) -> None:
    """Normalize (n, 3, size, size) `crops` in place by the luma mean and standard deviation of their central halves.

    The center contains the face, so the result is invariant to dim light, skin tone, backlight and the YUV range.
    """
    size = crops.shape[2]
    border = size // 4
    for index in range(len(crops)):
        crop = crops[index]
        center_offset = index * crop.size + border * size + border
        mean, std = compute_mean_and_std(crops, center_offset, size - 2 * border, size)
        gain = np.float32(1 / (std + _STD_OFFSET))
        for channel in range(3):
            values = crop[channel].reshape(-1)
            zero_level = np.float32(0 if channel else mean)
            for pixel in range(len(values)):
                value = (values[pixel] - zero_level) * gain
                values[pixel] = value / (np.float32(1) + np.float32(_COMPRESSION) * abs(value))


@jit_kernel
def _decode_outputs(outputs: FloatArray, windows: Windows) -> Faces:
    """Convert network `outputs`, which are relative to `windows`, to faces in image coordinates."""
    faces = np.empty_like(outputs)
    for index in range(len(outputs)):
        size = windows[index, SIZE]
        for column in range(LOGIT):  # The geometry columns alternate between x and y.
            faces[index, column] = windows[index, column % 2] + outputs[index, column] * OFFSET_UNIT * size
        for axis in range(2):
            log_scale = min(max(outputs[index, WIDTH + axis] * OFFSET_UNIT, _MIN_LOG_SCALE), _MAX_LOG_SCALE)
            faces[index, WIDTH + axis] = size * np.exp(log_scale)
            faces[index, X + axis] -= faces[index, WIDTH + axis] / 2
        faces[index, LOGIT] = outputs[index, LOGIT]
    return faces
