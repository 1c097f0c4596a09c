"""Labels the training faces with the teacher's embeddings and with one of its feature maps."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

from facetracks.models.arrays import ByteArray, FloatArray


class TeacherOutputs(NamedTuple):
    embeddings: FloatArray  # float16 (n, d)
    feature_maps: FloatArray  # float16 (n, channels, rows, columns): the input of the last strided convolution


def run_teacher(model_path: Path, bgr_images: ByteArray) -> TeacherOutputs:
    """Run the ONNX model at `model_path` on (n, 112, 112, 3) aligned faces."""
    model = onnx.load(model_path)
    *_, last_strided_node = (
        node
        for node in model.graph.node
        if any(attribute.name == "strides" and max(attribute.ints) > 1 for attribute in node.attribute)
    )
    model.graph.output.append(onnx.ValueInfoProto(name=last_strided_node.input[0]))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    rows = []
    for bgr in bgr_images:
        tensor = np.ascontiguousarray(bgr[None, ..., ::-1].transpose(0, 3, 1, 2)) / np.float32(127.5) - 1
        rows.append([output[0].astype(np.float16) for output in session.run(None, {model.graph.input[0].name: tensor})])
    return TeacherOutputs(*map(np.array, zip(*rows)))
