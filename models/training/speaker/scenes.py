"""Labeled scenes for the turn classifiers: the clips as they are, and with distorted, replaced and mixed audio."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from facetracks.models.arrays import ByteArray, FloatArray
from facetracks.models.speaker.audio_features import HOP_SAMPLES
from facetracks.models.speaker.encoders import FEATURES_PER_STEP, STEP_RATE, Encoders
from facetracks.models.speaker.synchrony import MARGIN_FEATURES
from facetracks.models.speaker.turns import EncodedMouth
from facetracks.models.training.speaker.clips import (
    INT16_SCALE,
    Clip,
    Track,
    compute_clip_energies,
    compute_turn_targets,
)
from facetracks.models.training.speaker.noise import build_backgrounds, normalize_rms

_STEP_SAMPLES = FEATURES_PER_STEP * HOP_SAMPLES
_SPEECH_RMS = 0.05
_MONOLOGUE_STEPS = (25, 200)  # the range of lengths into which monologues are cut, as a broadcast's shots would
_SMALL_FACE_PROBABILITY = 0.4  # high, since the encoders are better on their training clips than on any other
# The weight of each kind of scene in the loss. They set the classifiers' prior, such as that of a dubbed face.
_WEIGHTS = {
    "original": 1.0,
    "noisy": 0.4,
    "shifted": 0.35,
    "concatenated": 0.2,
    "off_screen": 0.3,
    "dubbed": 0.5,
    "voice_over": 2.5,
    "paired": 0.1,
    "mixed": 0.15,
}
_MONOLOGUE_WEIGHT = 0.4  # relative to a dialogue, which also has listeners


@dataclass(frozen=True)
class Scene:
    """A shot of n steps."""

    samples: FloatArray  # (n * _STEP_SAMPLES,)
    mouths: list[EncodedMouth]
    targets: list[FloatArray]  # for each step of each of `mouths`, the probability that it is that face's turn
    weight: float


def generate_scenes(clips: Sequence[Clip], encoders: Encoders, rng: np.random.Generator) -> Iterator[Scene]:
    """Yield one scene of each kind in `_WEIGHTS` for each shot-length part of `clips`."""
    backgrounds = _SPEECH_RMS * build_backgrounds(clips, len(clips), rng)
    scenes = [scene for clip in clips for scene in _split_clip(clip, encoders, rng) if scene.mouths]
    for scene in scenes:
        other = scenes[rng.integers(len(scenes))]
        sample_indices = np.arange(len(scene.samples))
        background = backgrounds.take(rng.integers(len(backgrounds)) + sample_indices, mode="wrap")
        shift = round(rng.uniform(-1, 1) * MARGIN_FEATURES * HOP_SAMPLES / 2)
        variants = {
            "original": scene,
            "noisy": replace(scene, samples=scene.samples + background * 10 ** rng.uniform(-0.6, 0)),
            "shifted": replace(scene, samples=np.roll(scene.samples, shift)),
            "concatenated": _concatenate_scenes(scene, other, rng),
            "off_screen": _remove_speakers(scene),
        }
        if other is not scene:
            other_samples = other.samples.take(sample_indices, mode="wrap")
            variants["dubbed"] = replace(_clear_targets(scene), samples=other_samples)
            variants["voice_over"] = replace(_clear_targets(variants["off_screen"]), samples=other_samples)
            variants["paired"] = _overlay_scenes(scene, _clear_targets(other), 0.0)
            variants["mixed"] = _overlay_scenes(scene, other, 10 ** rng.uniform(-0.2, 0.2))
        for name, variant in variants.items():
            yield replace(variant, weight=scene.weight * _WEIGHTS[name])


def encode_scene_audio(scene: Scene, encoders: Encoders) -> FloatArray:
    """Return the `audio` argument of `compute_face_evidence`."""
    return encoders.encode_audio(compute_clip_energies(np.pad(scene.samples, MARGIN_FEATURES * HOP_SAMPLES)))


def encode_clip(clip: Clip, encoders: Encoders) -> Scene:
    samples = _SPEECH_RMS * normalize_rms(clip.samples / INT16_SCALE)
    mouths, targets = zip(*(_encode_track(track, encoders) for track in clip.tracks))
    scene = Scene(samples, list(mouths), list(targets), 1.0 if clip.is_dialogue else _MONOLOGUE_WEIGHT)
    return _slice_scene(scene, 0, len(samples) // _STEP_SAMPLES)


def _split_clip(clip: Clip, encoders: Encoders, rng: np.random.Generator) -> Iterator[Scene]:
    tracks = tuple(
        replace(track, patches=_reduce_resolution(track.patches, rng)) if is_small else track
        for track, is_small in zip(clip.tracks, rng.random(len(clip.tracks)) < _SMALL_FACE_PROBABILITY)
    )
    scene = encode_clip(replace(clip, tracks=tracks), encoders)
    step_count = len(scene.samples) // _STEP_SAMPLES
    start = 0
    while start < step_count:
        end = step_count if clip.is_dialogue else min(start + int(rng.integers(*_MONOLOGUE_STEPS)), step_count)
        yield _slice_scene(scene, start, end)
        start = end


def _encode_track(track: Track, encoders: Encoders) -> tuple[EncodedMouth, FloatArray]:
    steps = np.arange(round(track.times[0] * STEP_RATE), round(track.times[-1] * STEP_RATE) + 1)
    positions = np.interp(steps / STEP_RATE, track.times, np.arange(len(track.times)))
    targets = np.interp(steps / STEP_RATE, track.times, compute_turn_targets(track))
    return EncodedMouth(int(steps[0]), encoders.encode_mouth(track.patches, positions)), targets


def _reduce_resolution(patches: ByteArray, rng: np.random.Generator) -> ByteArray:
    size = int(rng.integers(patches.shape[1] // 3, patches.shape[1] * 2 // 3))
    small_patches = (cv2.resize(patch, (size, size), interpolation=cv2.INTER_AREA) for patch in patches)
    return np.array([cv2.resize(patch, patches.shape[1:]) for patch in small_patches])


def _slice_scene(scene: Scene, start: int, end: int) -> Scene:
    """Return the steps of `scene` from `start` to `end`."""
    mouths, targets = [], []
    for mouth, mouth_targets in zip(scene.mouths, scene.targets):
        rows = slice(max(start - mouth.first_step, 0), max(end - mouth.first_step, 0))
        if len(mouth_targets[rows]):
            mouths.append(EncodedMouth(max(mouth.first_step - start, 0), mouth.outputs[rows]))
            targets.append(mouth_targets[rows])
    return Scene(scene.samples[start * _STEP_SAMPLES : end * _STEP_SAMPLES], mouths, targets, scene.weight)


def _clear_targets(scene: Scene) -> Scene:
    return replace(scene, targets=[np.zeros_like(targets) for targets in scene.targets])


def _remove_speakers(scene: Scene) -> Scene:
    indices = [index for index, targets in enumerate(scene.targets) if targets.max() < 0.5]
    return replace(scene, mouths=[scene.mouths[i] for i in indices], targets=[scene.targets[i] for i in indices])


def _overlay_scenes(first: Scene, second: Scene, second_gain: float) -> Scene:
    """Show both scenes at once, for the duration of the shorter one, and mix their audio."""
    step_count = min(len(first.samples), len(second.samples)) // _STEP_SAMPLES
    first, second = (_slice_scene(scene, 0, step_count) for scene in (first, second))
    samples = first.samples + second_gain * second.samples
    return Scene(samples, first.mouths + second.mouths, first.targets + second.targets, first.weight)


def _concatenate_scenes(first: Scene, second: Scene, rng: np.random.Generator) -> Scene:
    """Continue random tracks of `first` with those of `second`. No clip has a change of speaker within a track."""
    step_count = len(first.samples) // _STEP_SAMPLES
    mouths, targets = list(first.mouths), list(first.targets)
    open_indices = [index for index, mouth in enumerate(mouths) if mouth.first_step + len(mouth.outputs) == step_count]
    rng.shuffle(open_indices)
    for mouth, mouth_targets in zip(second.mouths, second.targets):
        if mouth.first_step == 0 and open_indices:
            index = open_indices.pop()
            mouths[index] = mouths[index]._replace(outputs=np.concatenate([mouths[index].outputs, mouth.outputs]))
            targets[index] = np.concatenate([targets[index], mouth_targets])
        else:
            mouths.append(mouth._replace(first_step=step_count + mouth.first_step))
            targets.append(mouth_targets)
    return Scene(np.concatenate([first.samples, second.samples]), mouths, targets, first.weight)
