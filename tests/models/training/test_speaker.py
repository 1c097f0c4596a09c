"""The speaker model's networks and inputs are the same in training and in indexing."""

import numpy as np
import torch

from facetracks.models.speaker.audio_features import BAND_COUNT, normalize_log_energies
from facetracks.models.speaker.encoders import AUDIBLE_LOGIT, Encoders, build_patch_inputs
from facetracks.models.speaker.lip_motion import MOUTH_PATCH_SIZE
from facetracks.models.training.speaker import augmentation
from facetracks.models.training.speaker.architecture import EncoderNetworks
from facetracks.models.training.speaker.clips import Clip, Track, split_by_speaker
from facetracks.models.training.speaker.onnx_conversion import export_encoders

PATCHES = np.random.default_rng(0).integers(0, 256, (70, MOUTH_PATCH_SIZE, MOUTH_PATCH_SIZE), np.uint8)
POSITIONS = np.arange(len(PATCHES), dtype=np.float64)
LOG_ENERGIES = np.random.default_rng(0).normal(np.linspace(-8, 2, 200)[:, None], 1, (200, BAND_COUNT)).astype("f4")


def create_clip(speaker, *people):
    tracks = tuple(Track(POSITIONS / 25, PATCHES, None, person == speaker, person) for person in people)
    return Clip(speaker, speaker, np.zeros(1, np.int16), tracks, is_dialogue=True)


def test_network_inputs_match_in_training_and_indexing():
    expected_inputs = augmentation.build_patch_inputs(torch.tensor(PATCHES)[None].float())[0]
    expected_energies = augmentation.normalize_energies(torch.tensor(LOG_ENERGIES)[None])[0]

    inputs = np.concatenate([build_patch_inputs(PATCHES, POSITIONS, start, start + 40) for start in (0, 40)])

    np.testing.assert_allclose(inputs, expected_inputs, atol=1e-3)
    np.testing.assert_allclose(normalize_log_energies(LOG_ENERGIES), expected_energies, atol=1e-5)


@torch.no_grad()
def test_exported_encoders_match_networks():
    torch.manual_seed(0)
    networks = EncoderNetworks()
    inputs = augmentation.build_patch_inputs(torch.tensor(PATCHES)[None].float())
    for _ in range(20):  # gives batch normalization its statistics
        networks.patch(inputs[0, :20])
    expected_mouth = networks.eval().encode_mouth(inputs, torch.ones(inputs.shape[:2]))[0]
    expected_audio = networks.encode_audio(torch.tensor(normalize_log_energies(LOG_ENERGIES))[None])[0]

    encoders = Encoders(export_encoders(networks, [create_clip("a", "a")]))

    mouth_error = encoders.encode_mouth(PATCHES, POSITIONS) - expected_mouth.numpy()
    assert mouth_error[8:-8].std() < 0.15 * expected_mouth.std()
    np.testing.assert_allclose(encoders.encode_audio(LOG_ENERGIES)[:, :AUDIBLE_LOGIT], expected_audio, atol=1e-4)


def test_held_out_speaker_is_not_a_listener_in_training():
    training_clips, held_out_clips = split_by_speaker([create_clip(speaker, *"abcd") for speaker in "abcd"])

    assert [clip.speaker for clip in held_out_clips] == ["c"]
    assert {track.person for clip in training_clips for track in clip.tracks} == set("abd")
