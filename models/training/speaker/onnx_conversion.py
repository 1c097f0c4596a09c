"""Conversion of the trained encoders to the ONNX graphs that `Encoders` runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from facetracks.models.speaker.audio_features import BAND_COUNT
from facetracks.models.speaker.encoders import EMBEDDING_SIZE, INPUT_NAME, EncoderGraphs, build_patch_inputs
from facetracks.models.speaker.lip_motion import MOUTH_PATCH_SIZE
from facetracks.models.training.cnn.onnx_conversion import GraphBuilder, fold_batch_norm
from facetracks.models.training.cnn.quantization import quantize_convolutions
from facetracks.models.training.speaker.architecture import SEQUENCE_CHANNELS, EncoderNetworks, Residual
from facetracks.models.training.speaker.clips import Clip

_CALIBRATION_STEPS_PER_TRACK = 2


def export_encoders(networks: EncoderNetworks, clips: Sequence[Clip]) -> EncoderGraphs:
    """Return the graphs of `networks`. The patch network, which does most of the work, is quantized for `clips`."""
    patch_shape = ["n", 3, MOUTH_PATCH_SIZE, MOUTH_PATCH_SIZE]
    output_shape = [1, EMBEDDING_SIZE + 1, 1, "n"]
    patch_graph = _export_network(networks.patch, patch_shape, ["n", SEQUENCE_CHANNELS, 1, 1])
    inputs = []
    for track in (track for clip in clips for track in clip.tracks):
        positions = np.arange(len(track.patches), dtype=np.float64)
        middle = len(positions) // 2
        inputs.append(build_patch_inputs(track.patches, positions, middle, middle + _CALIBRATION_STEPS_PER_TRACK))
    return EncoderGraphs(
        patch=quantize_convolutions(patch_graph, {INPUT_NAME: np.concatenate(inputs)}),
        sequence=_export_network(networks.sequence, [1, SEQUENCE_CHANNELS, 1, "n"], output_shape),
        audio=_export_network(networks.audio, [1, BAND_COUNT, 1, "n"], output_shape),
    )


def _export_network(network: nn.Sequential, input_shape: Sequence[Any], output_shape: Sequence[Any]) -> bytes:
    builder = GraphBuilder(INPUT_NAME)
    _add_layers(builder, list(network))
    return builder.serialize_graph(input_shape, output_shape)


def _add_layers(builder: GraphBuilder, layers: Sequence[Any]) -> None:
    """Append `layers`, without dropout, and with each batch normalization folded into the convolution before it."""
    for index, layer in enumerate(layers):
        if isinstance(layer, Residual):
            source_name = builder.output_name
            _add_layers(builder, list(layer))
            builder.add_skip_connection(source_name)
        elif isinstance(layer, nn.Conv2d):
            gain, bias = fold_batch_norm(layers[index + 1]) if layer.bias is None else (None, layer.bias)
            weights = layer.weight if gain is None else layer.weight * gain.view(-1, 1, 1, 1)
            builder.add_node(
                "Conv", weights, bias, strides=layer.stride, pads=2 * layer.padding, dilations=layer.dilation
            )
        elif isinstance(layer, nn.ReLU):
            builder.add_node("Relu")
