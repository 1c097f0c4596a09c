"""Turns the teacher's outputs into the student's targets."""

import torch
from torch import Tensor
from torch.nn import functional

from facetracks.models.arrays import FloatArray, Indices
from facetracks.models.training.embedder.architecture import DIMENSION, HINT_SHAPE, INPUT_SIZE, SIDE_MARGIN

_MIN_SAME_PERSON_SIMILARITY = 0.4  # by the teacher, between two faces of one group
_PERSON_MEAN_WEIGHT = 0.7  # of a person's mean embedding in the target of each of their faces
_HINT_WHITENING_EXPONENT = -0.25  # of the variances; -0.5 would make them equal
_HINT_STATISTICS_COUNT = 4000  # faces
_CHUNK_SIZE = 4096


def compute_embedding_targets(teacher_embeddings: FloatArray, groups: Indices) -> Tensor:
    """Return the (n, DIMENSION) principal components of the embeddings, moved toward the mean of their person."""
    embeddings = functional.normalize(torch.from_numpy(teacher_embeddings).float())
    embeddings = torch.lerp(embeddings, compute_person_means(embeddings, torch.from_numpy(groups)), _PERSON_MEAN_WEIGHT)
    _, eigenvectors = torch.linalg.eigh(embeddings.T @ embeddings)
    return functional.normalize(embeddings @ eigenvectors.flip(1)[:, :DIMENSION])


def compute_person_means(embeddings: Tensor, groups: Tensor) -> Tensor:
    """Return, for each of the (n, d) unit `embeddings`, the unit mean of the similar ones in its group.

    As a target, this pulls the poses and expressions of one person together.
    """
    means = embeddings.clone()
    values, counts = torch.unique(groups, return_counts=True)
    for group in values[counts > 1].tolist():
        is_member = groups == group
        members = centers = embeddings[is_member]
        for _ in range(2):  # mean shift: the second pass reaches the frontal faces from a profile
            centers = functional.normalize((centers @ members.T > _MIN_SAME_PERSON_SIMILARITY).float() @ members)
        means[is_member] = centers
    return means


def compute_hint_targets(feature_maps: FloatArray) -> Tensor:
    """Return the teacher's feature maps on the student's grid, decorrelated, as float16 (n, *HINT_SHAPE, channels)."""
    crop = torch.tensor([[[1 - 2 * SIDE_MARGIN / INPUT_SIZE, 0, 0], [0, 1, 0]]])
    grid = functional.affine_grid(crop, [1, 1, *HINT_SHAPE], align_corners=False)

    def resample(maps: Tensor) -> Tensor:
        grids = grid.expand(len(maps), -1, -1, -1)
        resampled = functional.grid_sample(maps.float(), grids, padding_mode="border", align_corners=False)
        return resampled.permute(0, 2, 3, 1)

    all_maps = torch.from_numpy(feature_maps)
    sample = resample(all_maps[:: len(all_maps) // _HINT_STATISTICS_COUNT + 1])
    mean = sample.mean(0)
    variances, eigenvectors = torch.linalg.eigh((sample - mean).flatten(0, 2).T.cov())
    projection = eigenvectors * variances.clamp(min=1e-3 * float(variances.mean())) ** _HINT_WHITENING_EXPONENT
    projection /= ((sample - mean) @ projection).std()
    return torch.cat([((resample(chunk) - mean) @ projection).half() for chunk in torch.split(all_maps, _CHUNK_SIZE)])
