"""Choose the channels of one audio track that carry the program's speech."""

from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import FloatArray, Mask
from facetracks.transforms.audio.analysis import TrackAnalyzer, compute_modulation_db, score_speech
from facetracks.transforms.audio.mixing import SURROUND_CHANNEL_COUNT

MIN_SCORE_RATIO = 0.4  # of the highest speech score, for a channel or track to count as speech
MIN_POWER_RATIO = 1e-3  # of the power of the channel or track with the highest score; weaker speech is crosstalk
_MIN_SPEECH_SCORE = 0.1
_MIN_ENVELOPE_CORRELATION = 0.5  # of two channels with the same speech
_MAX_OVERLAP = 0.15  # the fraction of one speaker's speech that coincides with another's, if they take turns
_MIN_ACTIVE_POWER_RATIO = 0.2  # of the mean power of a channel
_MAX_STEADY_MODULATION_DB = 3.0  # of line-up tone, linear timecode or hiss
_MAX_EFFECTS_SCORE_RATIO = 0.5  # of the center's speech score, for the music and effects on the front pair
_CENTER_INDEX = 2
_LFE_INDEX = 3


class ChannelChoice(NamedTuple):
    channels: tuple[int, ...] | None  # from 1; None for the standard downmix
    speech_score: float  # from 0 to 1
    power: float


def choose_channels(track: TrackAnalyzer) -> ChannelChoice:
    """Return the standard downmix if `track` is one mix, and otherwise its first channel or pair with speech."""
    if not track.envelopes:
        return ChannelChoice(None, 0.0, 0.0)
    envelopes = np.stack(track.envelopes, axis=1)  # (channels, windows, steps)
    scores = np.average(track.speech_scores, axis=0, weights=track.weights)
    powers = envelopes.mean(axis=(1, 2))
    if track.is_settled:
        return ChannelChoice(None, 1.0, float(powers.max()))
    has_speech = scores >= max(MIN_SCORE_RATIO * scores.max(), _MIN_SPEECH_SCORE)
    is_active = powers > MIN_POWER_RATIO * powers.max(where=has_speech if has_speech.any() else True, initial=0)
    speech_indices = np.flatnonzero(has_speech & is_active).tolist()
    if not speech_indices or _is_surround_mix(track, envelopes, scores, speech_indices, is_active):
        return ChannelChoice(None, float(scores.max()), float(powers.max()))

    first_index = speech_indices[0]
    indices = [first_index]
    partner_index = first_index ^ 1  # stereo pairs are channels 1 and 2, 3 and 4, and so on
    if partner_index < len(envelopes) and is_active[partner_index]:
        first, partner = envelopes[first_index], envelopes[partner_index]
        is_pair = _is_same_speech(first, partner) or _is_alternating(first, partner)
        # In a distribution codec, only a second language or a steady signal is separated from a stereo mix.
        is_steady = np.median(compute_modulation_db(partner)) < _MAX_STEADY_MODULATION_DB
        is_pair |= not (track.is_production_codec or partner_index in speech_indices or is_steady)
        if is_pair:
            indices.append(partner_index)
    channels = None if len(indices) == len(envelopes) else tuple(sorted(index + 1 for index in indices))
    return ChannelChoice(channels, float(scores[indices].max()), float(powers[indices].max()))


def _is_surround_mix(
    track: TrackAnalyzer, envelopes: FloatArray, scores: FloatArray, speech_indices: list[int], is_active: Mask
) -> bool:
    """Return whether the content fits a surround layout. Muxers also give such layouts to discrete channels."""
    names = track.channel_names
    if len(envelopes) <= 2 or (not names and len(envelopes) != SURROUND_CHANNEL_COUNT):
        return False
    if "LFE" in names and track.is_surround_codec:
        return True
    first_index = speech_indices[0]
    is_one_speech = all(_is_same_speech(envelopes[first_index], envelopes[index]) for index in speech_indices)
    if len(envelopes) >= SURROUND_CHANNEL_COUNT and _CENTER_INDEX in speech_indices:
        if _LFE_INDEX not in speech_indices:
            has_front_effects = scores[:_CENTER_INDEX].max() < _MAX_EFFECTS_SCORE_RATIO * scores[_CENTER_INDEX]
            return bool(is_one_speech or has_front_effects or is_active[-2:].all())
        return is_one_speech and first_index == 0
    return bool(names) and is_one_speech and first_index == 0


def _is_same_speech(first: FloatArray, second: FloatArray) -> bool:
    """Return whether two (windows, steps) power envelopes have the same syllables."""
    amplitudes = np.sqrt([first, second])
    centered = amplitudes - amplitudes.mean(axis=2, keepdims=True)
    # Each window is normalized, because the balance changes with the speaker if each has a microphone.
    norms = np.linalg.norm(centered, axis=2).prod(axis=0)
    correlations = centered.prod(axis=0).sum(axis=1) / np.maximum(norms, np.finfo(np.float32).tiny)
    weights = score_speech(np.array([first, second])).max(axis=0)
    return bool(correlations @ weights > _MIN_ENVELOPE_CORRELATION * weights.sum())


def _is_alternating(first: FloatArray, second: FloatArray) -> bool:
    """Return whether two power envelopes are active at different times, as the microphones of an interview are."""
    envelopes = np.array([first, second]).reshape(2, -1)
    is_active = envelopes > _MIN_ACTIVE_POWER_RATIO * envelopes.mean(axis=1, keepdims=True)
    return bool(is_active.all(axis=0).sum() < _MAX_OVERLAP * is_active.sum(axis=1).min())
