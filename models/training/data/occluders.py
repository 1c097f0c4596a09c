"""Synthetic objects in front of a mouth: hands, microphones, masks and graphics."""

import cv2
import numpy as np

from facetracks.models.arrays import FloatArray, Pixels

PATCH_SIZE = 64  # pixels. The mouth is at the center of a patch.

_LIPS = slice(28, 37), slice(22, 42)
_CHEEK_ROWS = slice(10, 20)
_OFFSETS = np.mgrid[:PATCH_SIZE, :PATCH_SIZE].astype(np.float32) / PATCH_SIZE - 0.5


def draw_occluder(patch: Pixels, texture: Pixels, rng: np.random.Generator) -> tuple[Pixels, float]:
    """Return BGR `patch` with an object on or near the mouth, and the covered fraction of the lips.

    `texture` is a BGR image without faces.
    """
    center = PATCH_SIZE / 2 * (1 + 1j) + rng.choice([4, 22], p=[0.65, 0.35]) * complex(*rng.normal(size=2))
    direction = np.exp(2j * np.pi * rng.random())
    if rng.random() < 0.45:
        shading = _draw_hand(center, direction, rng)
        skin = np.median(patch[_CHEEK_ROWS, 12:52], axis=(0, 1))
        colors = shading[..., None] * skin * rng.uniform(0.8, 1.25) * rng.uniform(0.94, 1.06, 3)
        colors += rng.uniform(0, 0.2) * (_crop_texture(texture, rng).mean(axis=2, keepdims=True) - 110)
        mask = shading > 0
    else:
        mask = _draw_object(center, direction, rng) > 0
        flat_color = rng.uniform(0, 255) + rng.choice([5, 60]) * rng.normal(size=3)
        flat_weight = rng.choice([0, 0.7, 1])
        colors = flat_weight * flat_color + (1 - flat_weight) * _crop_texture(texture, rng)
    colors = colors * (1 + np.tensordot(rng.normal(0, 0.3, 2), _OFFSETS, 1))[..., None]
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), rng.uniform(0.4, 1.5))[..., None]
    shadow = 1 - rng.uniform(0, 0.5) * cv2.blur(mask.astype(np.float32), (7, 7))[..., None]
    result = alpha * colors + (1 - alpha) * shadow * patch
    return result.clip(0, 255).astype(np.uint8), float(mask[_LIPS].mean())


def _draw_hand(center: complex, direction: complex, rng: np.random.Generator) -> FloatArray:
    """Return the brightness of a palm and four fingers that point along `direction`, and 0 around them."""
    shading = np.zeros((PATCH_SIZE, PATCH_SIZE), np.float32)
    width = rng.uniform(7, 12)
    knuckles = center - direction * rng.uniform(-8, 28)
    spread = rng.uniform(0, 0.08)
    crease_brightness = rng.uniform(0.4, 0.9)
    for position in rng.permutation([-1.5, -0.5, 0.5, 1.5]):
        base = knuckles + 1j * direction * position * width
        tip = base + direction * np.exp(1j * spread * position) * rng.uniform(25, 48)
        for fraction, brightness in ((1.1, crease_brightness), (0.8, 0.92), (0.4, rng.uniform(0.95, 1.1))):
            _draw_line(shading, base, tip, width * fraction, brightness)
    _draw_line(shading, knuckles - 1.4 * width * direction, knuckles - 60 * direction, 4.2 * width, 0.95)
    return np.where(shading > 0, cv2.blur(shading, (2, 2)).clip(0.3), 0)


def _draw_object(center: complex, direction: complex, rng: np.random.Generator) -> FloatArray:
    """Return the mask of a box, a band or a disk with a handle."""
    mask = np.zeros((PATCH_SIZE, PATCH_SIZE), np.float32)
    if rng.random() < 0.4:
        _draw_line(mask, center, center + direction * rng.uniform(0, 20), rng.uniform(20, 48), 1)
        _draw_line(mask, center, center + direction * PATCH_SIZE, rng.uniform(4, 20), 1)
    else:
        size = rng.uniform(24, 130), rng.uniform(14, 60)
        angle = float(rng.choice([0, np.degrees(np.angle(direction))]))
        cv2.fillConvexPoly(mask, cv2.boxPoints(((center.real, center.imag), size, angle)).astype(np.int32), (1,))
    return mask


def _draw_line(image: FloatArray, start: complex, end: complex, width: float, value: float) -> None:
    points = [(round(point.real), round(point.imag)) for point in (start, end)]
    cv2.line(image, points[0], points[1], (value,), max(round(width), 1))


def _crop_texture(texture: Pixels, rng: np.random.Generator) -> FloatArray:
    size = int(rng.uniform(0.1, 0.7) * min(texture.shape[:2])) + 1
    top, left = (rng.integers(length - size + 1) for length in texture.shape[:2])
    return cv2.resize(texture[top : top + size, left : left + size], (PATCH_SIZE, PATCH_SIZE)).astype(np.float32)
