"""Static 8-bit quantization of a network's convolutions, which more than doubles its speed."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_static

from facetracks.models.arrays import FloatArray
from facetracks.models.detection.cnn import FaceNetwork
from facetracks.models.imaging.geometry import to_windows
from facetracks.models.training.cnn.onnx_conversion import INPUT_NAME
from facetracks.models.training.data.labeled_image import LabeledImage

# The sample of faces that determines the range of each layer's activations.
_CALIBRATION_IMAGE_COUNT = 400
_MAX_FACES_PER_IMAGE = 3


class _SingleBatchReader:
    """An ONNX Runtime `CalibrationDataReader` for one batch."""

    def __init__(self, inputs: dict[str, FloatArray]) -> None:
        self._batches = iter([inputs])

    def get_next(self) -> dict[str, FloatArray] | None:
        return next(self._batches, None)


def quantize_graph(graph: bytes, images: Sequence[LabeledImage]) -> bytes:
    """Return the ONNX `graph` quantized for the faces in `images`.

    The two fully connected layers stay in floating point, so that landmarks do not move in discrete steps.
    """
    network = FaceNetwork(graph)
    sample = images[:: max(1, len(images) // _CALIBRATION_IMAGE_COUNT)]
    crops = [network.extract_crops(image.image, to_windows(image.faces[:_MAX_FACES_PER_IMAGE])) for image in sample]
    return quantize_convolutions(graph, {INPUT_NAME: np.concatenate(crops)})


def quantize_convolutions(graph: bytes, inputs: dict[str, FloatArray], extra_operators: Sequence[str] = ()) -> bytes:
    """Return the ONNX `graph` with 8-bit convolutions, whose ranges are calibrated on one batch of `inputs`."""
    logging.getLogger().addFilter(_should_log_record)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "network.onnx")
        quantize_static(
            onnx.load_from_string(graph),
            path,
            _SingleBatchReader(inputs),
            op_types_to_quantize=["Conv", "Relu", *extra_operators],
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot overflow on processors without VNNI
            activation_type=QuantType.QUInt8,
        )
        return path.read_bytes()


def _should_log_record(record: logging.LogRecord) -> bool:
    """Drop ONNX Runtime's advice to preprocess the graph, which these already fused graphs do not need."""
    return "pre-processing before quantization" not in record.getMessage()
