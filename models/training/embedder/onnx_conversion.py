"""Converts the trained embedder to a quantized ONNX model."""

from typing import Any

import torch
from torch import nn

from facetracks.models.training.cnn.onnx_conversion import GraphBuilder, fold_batch_norm
from facetracks.models.training.cnn.quantization import quantize_convolutions
from facetracks.models.training.embedder.architecture import DIMENSION, INPUT_SIZE, SIDE_MARGIN, ResidualBlock, SideCrop

_INPUT_NAME = "faces"
_COLUMN_AXIS = 3
_RANGE_STRIDE = 16  # one in this many calibration images determines the ranges of the activations
_WHITENING_EXPONENT = -0.3  # of the variances; -0.5 would make them equal
_WHITENING_RIDGE = 0.05  # of the mean variance
_BATCH_SIZE = 64


def export_embedder(network: nn.Sequential, calibration_images: torch.Tensor) -> bytes:
    """Return `network` with 8-bit weights and activations, calibrated on a sample of faces.

    The model averages the outputs for a face and for its mirror image, and partly whitens the result.
    """
    builder = GraphBuilder(_INPUT_NAME)
    builder.add_node("Slice", *torch.tensor([[-1], [-INPUT_SIZE - 1], [_COLUMN_AXIS], [-1]]))  # start, end, axis, step
    builder.add_skip_connection(_INPUT_NAME, "Concat", axis=0)
    _add_layers(builder, list(network))
    builder.add_node("Reshape", torch.tensor([2, -1, DIMENSION]))
    builder.add_node("ReduceMean", axes=[0], keepdims=0)
    builder.add_node("Gemm", *_fit_whitening(network, calibration_images))
    graph = builder.serialize_graph(["n", 3, INPUT_SIZE, INPUT_SIZE], ["n", DIMENSION])
    return quantize_convolutions(
        graph, {_INPUT_NAME: calibration_images[::_RANGE_STRIDE].contiguous().numpy()}, extra_operators=["Add"]
    )


@torch.no_grad()
def _fit_whitening(network: nn.Sequential, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the matrix and the bias that reduce the dominant components, in which different people are often alike."""
    outputs = torch.cat([network(batch).flatten(1) for batch in torch.split(images, _BATCH_SIZE)])
    variances, eigenvectors = torch.linalg.eigh(outputs.T.cov())
    matrix = eigenvectors * (variances + _WHITENING_RIDGE * variances.mean()) ** _WHITENING_EXPONENT
    return matrix, -outputs.mean(0) @ matrix


def _add_layers(builder: GraphBuilder, layers: list[Any]) -> None:
    for index, layer in enumerate(layers):
        if isinstance(layer, nn.Conv2d):
            gain, bias = fold_batch_norm(layers[index + 1])
            weights = layer.weight * gain.view(-1, 1, 1, 1)
            builder.add_node("Conv", weights, bias, strides=list(layer.stride), pads=list(layer.padding) * 2)
        elif isinstance(layer, nn.Sequential):
            _add_layers(builder, list(layer))
        elif isinstance(layer, SideCrop):
            starts, ends, axes = torch.tensor([[SIDE_MARGIN], [-SIDE_MARGIN], [_COLUMN_AXIS]])
            builder.add_node("Slice", starts, ends, axes)
        elif isinstance(layer, nn.ReLU):
            builder.add_node("Relu")
        elif isinstance(layer, ResidualBlock):
            block_input_name = builder.output_name
            _add_layers(builder, list(layer.branch))
            builder.add_skip_connection(block_input_name)
            builder.add_node("Relu")
