"""Convert decoded audio to mono at `SAMPLE_RATE`, from chosen channels and without phase cancellation."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import av
import numpy as np

from facetracks.models.arrays import Array, FloatArray
from facetracks.models.speaker.audio_features import SAMPLE_RATE

SILENCE_AMPLITUDE = 2**-14  # of full scale; a peak up to this is digital silence, or its 16-bit dither
SURROUND_CHANNEL_COUNT = 6  # of 5.1, which some containers store without a channel layout
_BATCH_FRAMES = 32  # each resampler call is expensive, but a larger batch would not fit in the CPU cache
_INVERTED_CORRELATION = -0.5  # below it, two channels have opposite polarity
_CORRELATION_STRIDE = 13  # samples; a subset suffices to estimate the correlation

type Samples = Array  # int16 (n,): mono, at SAMPLE_RATE


class SampleFormat(NamedTuple):
    """The form in which a reader returns audio."""

    sample_rate: int
    dtype: np.dtype[Any]  # of one sample; a subarray type if it has several channels
    convert: Callable[[Sequence[av.AudioFrame]], Array]  # takes contiguous frames of one format


def create_mono_format(channels: tuple[int, ...] | None) -> SampleFormat:
    """Return the format of `Samples` that are mixed from `channels`, as in `mix_frames`."""
    return SampleFormat(SAMPLE_RATE, np.dtype(np.int16), partial(mix_frames, channels=channels))


def mix_frames(frames: Sequence[av.AudioFrame], channels: tuple[int, ...] | None) -> Samples:
    """Return the mean of `channels` (from 1) of contiguous `frames` of one format. None is the standard downmix."""
    fifo = av.AudioFifo()
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE, threads=1)
    output_frames = []
    for batch in itertools.batched(frames, _BATCH_FRAMES):
        for frame in batch:
            frame.pts = None  # the FIFO would reject jitter
            fifo.write(frame)
        if batch_frame := fifo.read():
            output_frames += resampler.resample(_prepare_downmix(batch_frame, channels))
    output_frames += resampler.resample(None)
    return np.concatenate([np.empty(0, np.int16), *(frame.to_ndarray()[0] for frame in output_frames)])


def mix_signals(signals: FloatArray) -> FloatArray:
    """Return the mean of (channels, n) `signals`, after inverting those that would cancel the first."""
    polarities = [-1 if _is_inverted(signals[0], signal) else 1 for signal in signals]
    return np.asarray(np.array(polarities, np.float32) @ signals / len(signals))


def read_signals(frame: av.AudioFrame) -> FloatArray:
    """Return the (channels, n) float32 samples of `frame`, with a full scale of 1."""
    signals = np.array(_view_channels(frame))
    if signals.dtype.kind == "f":
        return signals.astype(np.float32, copy=False)
    limits = np.iinfo(signals.dtype)
    full_scale = (limits.max - limits.min + 1) / 2
    return np.asarray((signals.astype(np.float32) - (limits.min + full_scale)) / full_scale)


def has_speaker_positions(layout: av.AudioLayout) -> bool:
    """Return whether `layout` assigns a loudspeaker to each channel, as opposed to only counting them."""
    return not any(channel.name.startswith(("NONE", "USR", "UNK", "UNSD", "AMBI")) for channel in layout.channels)


def _prepare_downmix(frame: av.AudioFrame, channels: tuple[int, ...] | None) -> av.AudioFrame:
    """Return a frame whose standard downmix is the mix of `channels`. `frame` may be modified."""
    channel_count = frame.layout.nb_channels
    if channels is None and channel_count >= 2:
        left, right, *_ = _view_channels(frame)
        if _is_inverted(left, right):
            right[:] = -right if right.dtype.kind == "f" else ~right  # negation would overflow at the minimum
    if channels is None and (channel_count in (1, 2, SURROUND_CHANNEL_COUNT) or has_speaker_positions(frame.layout)):
        return frame
    signals = read_signals(frame)
    if channels is None:  # discrete channels that were not analyzed
        indices = np.flatnonzero(np.abs(signals).max(axis=1) > SILENCE_AMPLITUDE)[:2].tolist()
    else:
        indices = [channel - 1 for channel in channels if channel <= channel_count]  # the layout may have changed
    mixed_frame = av.AudioFrame.from_ndarray(mix_signals(signals[indices or [0]])[None], "flt", "mono")
    mixed_frame.sample_rate = frame.sample_rate
    return mixed_frame


def _view_channels(frame: av.AudioFrame) -> list[Array]:
    """Return a writable view of the samples of each channel."""
    dtype = av.audio.frame.format_dtypes[frame.format.name]
    if frame.format.is_planar:
        return [np.frombuffer(plane, dtype, frame.samples) for plane in frame.planes]
    samples = np.frombuffer(frame.planes[0], dtype, frame.samples * frame.layout.nb_channels)
    return list(samples.reshape(frame.samples, -1).T)


def _is_inverted(first: Array, second: Array) -> bool:
    signals = np.array([first[::_CORRELATION_STRIDE], second[::_CORRELATION_STRIDE]], np.float64)
    signals -= signals.mean(axis=1, keepdims=True)
    products = signals @ signals.T
    # The mean power, and not the geometric mean: a much weaker channel cannot cancel the other.
    return bool(products[0, 1] < _INVERTED_CORRELATION * products.trace() / 2)
