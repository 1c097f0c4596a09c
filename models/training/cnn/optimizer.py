"""The networks' optimizer. PyTorch's own Muon does not accept convolution weights."""

from collections.abc import Iterable

import torch
from torch import nn

from facetracks.models.training.cnn.architecture import HAS_BFLOAT16

_ADAM_LEARNING_RATE = 0.003
_MUON_LEARNING_RATE = 0.01
_MUON_WEIGHT_DECAY = 0.0003  # per step, at the peak learning rate
_MUON_MOMENTUM = 0.95
_MUON_GRADIENT_WEIGHT = 0.05  # 1 - _MUON_MOMENTUM
_NEWTON_SCHULZ_ITERATIONS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class MuonWithAdam:
    """Muon, which converges in fewer steps, for the hidden layers' weights, and Adam for all other parameters."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        all_parameters = list(parameters)
        _, *self._hidden_weights, _ = (parameter for parameter in all_parameters if parameter.ndim > 1)
        self._momenta = [torch.zeros_like(weights) for weights in self._hidden_weights]
        hidden_ids = {id(weights) for weights in self._hidden_weights}
        self._adam = torch.optim.Adam([parameter for parameter in all_parameters if id(parameter) not in hidden_ids])

    def step(self, learning_rate_scale: float) -> None:
        """Apply and clear the gradients, at `learning_rate_scale` times the peak learning rates."""
        self._adam.param_groups[0]["lr"] = _ADAM_LEARNING_RATE * learning_rate_scale
        self._adam.step()
        self._adam.zero_grad()
        for weights, momentum in zip(self._hidden_weights, self._momenta):
            assert weights.grad is not None
            momentum.lerp_(weights.grad, _MUON_GRADIENT_WEIGHT)
            nesterov_update = weights.grad.lerp(momentum, _MUON_MOMENTUM)
            update = _orthogonalize_matrix(nesterov_update.flatten(1)).view(weights.shape)
            weights.data.mul_(1 - _MUON_WEIGHT_DECAY * learning_rate_scale)
            weights.data.sub_(update, alpha=_MUON_LEARNING_RATE * learning_rate_scale)
            weights.grad = None


def _orthogonalize_matrix(matrix: torch.Tensor) -> torch.Tensor:
    """Bring every singular value of `matrix` near 1, by Newton-Schulz iteration."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = (matrix / (matrix.norm() + 1e-7)).to(torch.bfloat16 if HAS_BFLOAT16 else torch.float32)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (quintic * gram @ gram + cubic * gram) @ matrix
    return matrix
