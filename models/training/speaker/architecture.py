"""The encoders in PyTorch. All layers are 2D convolutions, which ONNX Runtime quantizes; time is the last axis."""

import torch
from torch import nn

from facetracks.models.speaker.audio_features import BAND_COUNT
from facetracks.models.speaker.encoders import EMBEDDING_SIZE

SEQUENCE_CHANNELS = 96
_WIDTH = 16  # channels of the first layer
_AUDIO_CHANNELS = 64
_DROPOUT = 0.05

type Size = int | tuple[int, int]


class Residual(nn.Sequential):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        output = input
        for layer in self:
            output = layer(output)
        return input + output


class EncoderNetworks(nn.Module):
    """The counterparts of `EncoderGraphs`."""

    def __init__(self) -> None:
        super().__init__()
        self.patch = nn.Sequential(
            *_build_convolution(3, _WIDTH, 4, stride=2, padding=1),
            *_build_convolution(_WIDTH, 2 * _WIDTH, 3, stride=2, padding=1),
            *_build_convolution(2 * _WIDTH, 2 * _WIDTH, 3, padding=1),
            *_build_convolution(2 * _WIDTH, 4 * _WIDTH, 3, stride=2, padding=1),
            *_build_convolution(4 * _WIDTH, SEQUENCE_CHANNELS, 3),
        )
        self.sequence = nn.Sequential(*_build_temporal_layers(SEQUENCE_CHANNELS, dilations=(1, 1, 2, 4)))
        self.audio = nn.Sequential(
            *_build_convolution(BAND_COUNT, _AUDIO_CHANNELS, (1, 3), padding=(0, 1)),
            *_build_temporal_layers(_AUDIO_CHANNELS, dilations=(1, 1, 2, 4, 8)),
        )

    def encode_mouth(self, inputs: torch.Tensor, is_visible: torch.Tensor) -> torch.Tensor:
        """Map (batch, n, 3, size, size) `inputs` and their (batch, n) mask to (batch, n, EMBEDDING_SIZE + 1)."""
        features = self.patch(inputs.flatten(0, 1).contiguous(memory_format=torch.channels_last))
        features = features.view(*is_visible.shape, -1) * is_visible[..., None]
        return torch.as_tensor(self.sequence(features.mT[:, :, None]))[:, :, 0].mT.float()

    def encode_audio(self, energies: torch.Tensor) -> torch.Tensor:
        """Map (batch, n, BAND_COUNT) normalized `energies` to (batch, n, EMBEDDING_SIZE + 1)."""
        return torch.as_tensor(self.audio(energies.mT[:, :, None]))[:, :, 0].mT.float()


def _build_convolution(
    input_channels: int,
    output_channels: int,
    kernel_size: Size,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
) -> list[nn.Module]:
    convolution = nn.Conv2d(input_channels, output_channels, kernel_size, stride, padding, dilation, bias=False)
    return [convolution, nn.BatchNorm2d(output_channels), nn.ReLU()]


def _build_temporal_layers(channels: int, dilations: tuple[int, ...]) -> list[nn.Module]:
    """Return residual convolutions over time, and the output layer."""
    blocks = [
        Residual(
            *_build_convolution(channels, channels, (1, 3), padding=(0, dilation), dilation=(1, dilation)),
        )
        for dilation in dilations
    ]
    return [*blocks, nn.Dropout(_DROPOUT), nn.Conv2d(channels, EMBEDDING_SIZE + 1, 1)]
