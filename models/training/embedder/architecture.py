"""The embedder's layers in PyTorch: a residual network of dense 3x3 convolutions, which quantize well."""

import torch
from torch import nn

INPUT_SIZE = 64  # pixels; the resolution of a face in a stored thumbnail
DIMENSION = 128
SIDE_MARGIN = 8  # columns that are dropped on each side, since they show mostly background
_STAGES = ((24, 0), (48, 0), (96, 2), (160, 1))  # channels and residual blocks; each stage halves the resolution
# The output of the last stage but one.
HINT_CHANNELS = _STAGES[-2][0]
HINT_SHAPE = INPUT_SIZE >> (len(_STAGES) - 1), (INPUT_SIZE - 2 * SIDE_MARGIN) >> (len(_STAGES) - 1)


class SideCrop(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images[..., SIDE_MARGIN:-SIDE_MARGIN]


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*_build_convolution(channels, channels, 1), nn.ReLU(inplace=True))
        convolution, batch_norm = _build_convolution(channels, channels, 1)
        nn.init.zeros_(batch_norm.weight)  # the block starts as the identity
        self.branch.extend([convolution, batch_norm])

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu_(features + self.branch(features))


def build_network() -> nn.Sequential:
    """Return a network that maps (n, 3, INPUT_SIZE, INPUT_SIZE) RGB images from -1 to 1 to (n, DIMENSION, 1, 1)."""
    stages = []
    input_channels = 3
    for channels, block_count in _STAGES:
        downsampling = _build_convolution(input_channels, channels, 2)
        blocks = [ResidualBlock(channels) for _ in range(block_count)]
        stages.append(nn.Sequential(*downsampling, nn.ReLU(inplace=True), *blocks))
        input_channels = channels
    # A fully connected layer, as a convolution so that it is quantized with the others.
    head = nn.Conv2d(input_channels, DIMENSION, (HINT_SHAPE[0] // 2, HINT_SHAPE[1] // 2), bias=False)
    return nn.Sequential(SideCrop(), *stages, nn.Sequential(head, nn.BatchNorm2d(DIMENSION)))


def _build_convolution(input_channels: int, channels: int, stride: int) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    return nn.Conv2d(input_channels, channels, 3, stride, padding=1, bias=False), nn.BatchNorm2d(channels)
