"""The layers of the proposal and refinement networks in PyTorch."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from facetracks.models.arrays import FACE_COLUMN_COUNT

# Native bfloat16 saves a third of the training time. Emulated bfloat16 is several times slower than float32.
HAS_BFLOAT16 = any(is_supported for name, is_supported in torch.cpu.get_capabilities().items() if "bf16" in name)


@dataclass(frozen=True)
class Architecture:
    input_size: int  # pixels
    convolutions: tuple[tuple[int, int], ...]  # output channels and stride of each 3x3 layer
    hidden_size: int

    def build_network(self) -> nn.Sequential:
        layers: list[nn.Module] = []
        input_channels = 3
        size = self.input_size
        for output_channels, stride in self.convolutions:
            layers += [
                nn.Conv2d(input_channels, output_channels, kernel_size=3, stride=stride, padding=1, bias=False),
                nn.BatchNorm2d(output_channels),
                nn.ReLU(inplace=True),
            ]
            input_channels = output_channels
            size = math.ceil(size / stride)
        return nn.Sequential(
            *layers,
            nn.Flatten(),
            nn.Linear(input_channels * size**2, self.hidden_size, bias=False),
            nn.BatchNorm1d(self.hidden_size),
            nn.ReLU(inplace=True),
            nn.Linear(self.hidden_size, FACE_COLUMN_COUNT),
        )
