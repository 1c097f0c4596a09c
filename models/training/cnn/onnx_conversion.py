"""Conversion between the PyTorch networks and the ONNX graphs that `FaceNetwork` runs."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from facetracks.models.arrays import FACE_COLUMN_COUNT, LOGIT
from facetracks.models.training.cnn.architecture import Architecture

INPUT_NAME = "crops"
_OPSET_VERSION = 17
_IR_VERSION = 8


class GraphBuilder:
    """Builds a chain of ONNX nodes. Initializers are named weights0, weights1, ... in the order of use."""

    def __init__(self, input_name: str) -> None:
        self._input_name = input_name
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self.output_name = input_name

    def add_node(self, operator: str, *tensors: torch.Tensor, **attributes: Any) -> None:
        """Append `operator`, with the previous node's output and `tensors` as its inputs."""
        input_names = [self.output_name]
        for tensor in tensors:
            name = f"weights{len(self._initializers)}"
            self._initializers.append(onnx.numpy_helper.from_array(np.ascontiguousarray(tensor.detach().numpy()), name))
            input_names.append(name)
        self.output_name = f"layer{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(operator, input_names, [self.output_name], **attributes))

    def add_skip_connection(self, source_name: str, operator: str = "Add", **attributes: Any) -> None:
        """Combine the previous node's output with the earlier output `source_name`."""
        self.add_node(operator, **attributes)
        self._nodes[-1].input.append(source_name)

    def serialize_graph(self, input_shape: Sequence[int | str], output_shape: Sequence[int | str]) -> bytes:
        """Return the model. A string in a shape names a dimension of variable size."""
        inputs = onnx.helper.make_tensor_value_info(self._input_name, onnx.TensorProto.FLOAT, input_shape)
        outputs = onnx.helper.make_tensor_value_info(self.output_name, onnx.TensorProto.FLOAT, output_shape)
        graph = onnx.helper.make_graph(self._nodes, "facetracks", [inputs], [outputs], self._initializers)
        opset = onnx.helper.make_opsetid("", _OPSET_VERSION)
        return bytes(onnx.helper.make_model(graph, opset_imports=[opset], ir_version=_IR_VERSION).SerializeToString())


def fold_batch_norm(batch_norm: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the gain and the bias per channel that `batch_norm` applies in evaluation mode."""
    gain = batch_norm.weight / (batch_norm.running_var + batch_norm.eps).sqrt()
    return gain, batch_norm.bias - gain * batch_norm.running_mean


def export_network(network: nn.Sequential, input_size: int, slope: float = 1.0, intercept: float = 0.0) -> bytes:
    """Return `network` as an ONNX graph, with batch normalization and the logit's calibration folded in."""
    builder = GraphBuilder(INPUT_NAME)
    layers: list[Any] = list(network)
    for layer, batch_norm in itertools.pairwise(layers):
        if not isinstance(layer, nn.Conv2d | nn.Linear):
            continue
        gain, bias = fold_batch_norm(batch_norm)
        if isinstance(layer, nn.Conv2d):
            weights = layer.weight * gain.view(-1, 1, 1, 1)
            builder.add_node("Conv", weights, bias, strides=list(layer.stride), pads=[1, 1, 1, 1])
        else:
            builder.add_node("Flatten")
            builder.add_node("Gemm", layer.weight.T * gain, bias)
        builder.add_node("Relu")
    head = layers[-1]
    gain = torch.ones(FACE_COLUMN_COUNT)
    gain[LOGIT] = slope
    bias = torch.zeros(FACE_COLUMN_COUNT)
    bias[LOGIT] = intercept
    builder.add_node("Gemm", head.weight.T * gain, head.bias * gain + bias)
    return builder.serialize_graph(["n", 3, input_size, input_size], ["n", FACE_COLUMN_COUNT])


def import_network(graph: bytes, architecture: Architecture) -> nn.Sequential:
    """Rebuild the network in a `graph` from `export_network`, which may have been quantized since.

    The network is in evaluation mode: its batch normalization layers only add the biases, and update no statistics.
    """
    network = architecture.build_network().eval()
    tensors = _read_initializers(graph)
    for layer in network:
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = next(tensors)
        elif isinstance(layer, nn.Linear):
            layer.weight.data = next(tensors).T.contiguous()
        if getattr(layer, "bias", None) is not None:
            layer.bias.data = next(tensors)
    return network


def _read_initializers(graph: bytes) -> Iterator[torch.Tensor]:
    """Yield the tensors weights0, weights1, ... of `graph`, dequantized to float32."""
    initializers = onnx.load_from_string(graph).graph.initializer
    arrays = {initializer.name: onnx.numpy_helper.to_array(initializer) for initializer in initializers}
    for index in itertools.count():
        name = f"weights{index}"
        values = arrays[name] if name in arrays else arrays[f"{name}_quantized"]
        channel_scales = arrays.get(f"{name}_scale", arrays.get(f"{name}_quantized_scale", np.array(1)))
        yield torch.from_numpy((values.T * channel_scales).T.astype(np.float32))
