"""Measure the audio tracks of a file from the packets that the chunk planner reads, with little decoding."""

import math
from typing import Any

import av
import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.transforms.audio.decoder import AudioDecoder
from facetracks.transforms.audio.mixing import SILENCE_AMPLITUDE, has_speaker_positions, read_signals

MIN_GAP_SECONDS = 0.1  # without evidence of lost data, a shorter gap is a join or clock drift
_WINDOW_STEPS = 50  # of the envelope in one analysis window
_STEP_SECONDS = 0.02
_WINDOW_SPACING = 0.05  # the interval between two windows, as a fraction of the audio before them
_ENVELOPE_SAMPLE_RATE = 8000
_FLOOR_POWER = 1e-7  # -70 dB
# Syllables modulate the level within a window by more than the second value, and noise by less than the first.
_MODULATION_RANGE_DB = (6.0, 15.0)
# A syllable swells over several steps. A drum, a piano or a gated line-up tone reaches its level in one.
_MIN_RISE_FRACTION = 0.08  # of the modulation, up to `_CLEAR_RISE_DB`; a music bed flattens syllables
_CLEAR_RISE_DB = 1.5
_RISE_COUNT_RANGE = (4, 7)  # rising steps per window
_RISE_DYNAMIC_RANGE_DB = 30  # below the peak of a window; weaker steps are background noise
# Most music has more than the second fraction of its power below the pitch of voices.
_BASS_FRACTION_RANGE = (0.2, 0.4)
_BASS_BAND = slice(25, 85)  # Hz, which are also the FFT bins of a window
_MIN_BASS_FACTOR = 0.15  # so that speech with rumble still outranks noise
_SETTLED_WINDOW_COUNT = 2  # windows of speech after which a track in a distribution codec needs no more analysis
_MIN_STEREO_CORRELATION = 0.5
_PRODUCTION_CODECS = ("pcm_", "s302m", "flac", "alac")  # prefixes; these carry arbitrary signals on their channels
_SURROUND_CODECS = ("ac3", "eac3", "dca", "truehd")  # unlike AAC, not the default of a tool that makes proxies


class AudioAnalyzer:
    """Holds a `TrackAnalyzer` for each audio stream that has a packet, by stream index."""

    def __init__(self) -> None:
        self.tracks: dict[int, TrackAnalyzer] = {}
        self.has_unsupported_codec = False

    def add_packet(self, packet: av.Packet[Any]) -> None:
        if track := self.tracks.get(packet.stream_index):
            track.add_packet(packet)
        elif packet.stream and packet.stream.type == "audio":
            stream: Any = packet.stream
            if stream.cctx:
                self.tracks[packet.stream_index] = TrackAnalyzer(stream)
                self.add_packet(packet)
            else:
                self.has_unsupported_codec = True


class TrackAnalyzer:
    """Decodes a track until it is audible, and then in windows at increasing intervals."""

    def __init__(self, stream: Any) -> None:
        self.is_production_codec: bool = stream.cctx.name.startswith(_PRODUCTION_CODECS)
        self.is_surround_codec: bool = stream.cctx.name in _SURROUND_CODECS
        self.is_decodable = False
        self.is_audible = False
        self.is_settled = False  # there is nothing to choose, or it is one mono, stereo or surround mix with speech
        self.has_gaps = False  # a packet is undecodable, or the timestamps skip
        self.duration_seconds = 0.0
        self.channel_names: list[str] = []  # empty if the channels have no speaker positions
        self.envelopes: list[FloatArray] = []  # (channels, _WINDOW_STEPS) power of each window
        self.speech_scores: list[FloatArray] = []  # (channels,) of each window, from 0 to 1
        self.weights: list[float] = []  # the seconds that each window represents
        self._decoder = AudioDecoder(stream.cctx)
        self._time_base = float(stream.time_base)
        self._next_pts = math.inf
        self._last_duration = math.inf
        self._is_only_track = len(stream.container.streams.audio) == 1
        self._window_start_seconds = 0.0
        self._window_signals: list[FloatArray] = []
        self._speech_window_count = 0
        self._silent_packet = b""

    def add_packet(self, packet: av.Packet[Any]) -> None:
        pts = self._next_pts if packet.pts is None else packet.pts
        duration = packet.duration or 0
        # MP4 stores a gap as the duration of the packet before it.
        if max(pts - self._next_pts, duration - self._last_duration) * self._time_base > MIN_GAP_SECONDS:
            self.has_gaps = True
        self._last_duration = duration
        self._next_pts = pts + duration
        self.duration_seconds += duration * self._time_base
        if not self.is_settled and (self.duration_seconds >= self._window_start_seconds or not duration):
            self._decode_packet(packet)

    def _decode_packet(self, packet: av.Packet[Any]) -> None:
        if not self.is_audible and bytes(packet) == self._silent_packet:
            return
        frames = self._decoder.decode_packet(packet)
        self.has_gaps |= frames is None
        for frame in frames or ():
            self.is_decodable = True
            signals = read_signals(frame)
            self.is_audible = self.is_audible or bool(np.abs(signals).max(initial=0) > SILENCE_AMPLITUDE)
            if self.is_audible and self._is_only_track and len(signals) == 1:
                self.is_settled = True
            elif self.is_audible:
                self._add_signals(signals, frame)
            else:
                self._silent_packet = bytes(packet)

    def _add_signals(self, signals: FloatArray, frame: av.AudioFrame) -> None:
        if self._window_signals and len(signals) != len(self._window_signals[0]):
            self._window_signals = []
        self._window_signals.append(signals)
        decimation = max(1, frame.sample_rate // _ENVELOPE_SAMPLE_RATE)
        sample_count = _WINDOW_STEPS * decimation * math.ceil(_STEP_SECONDS * frame.sample_rate / decimation)
        if sum(block.shape[1] for block in self._window_signals) < sample_count:
            return
        window = np.nan_to_num(np.hstack(self._window_signals)[:, :sample_count])
        self._window_signals = []
        if self.envelopes and len(window) != len(self.envelopes[0]):
            self.is_settled = True  # only the standard downmix applies to every layout
            return
        if has_speaker_positions(frame.layout):
            self.channel_names = [channel.name for channel in frame.layout.channels]
        self._add_window(window, decimation)

    def _add_window(self, window: FloatArray, decimation: int) -> None:
        # The mean and the difference are a band-pass filter for the frequencies of speech.
        decimated = window.reshape(len(window), _WINDOW_STEPS, -1, decimation) @ np.full(decimation, 1 / decimation)
        envelope = np.square(np.diff(decimated)).mean(axis=2) + _FLOOR_POWER
        interval_seconds = _WINDOW_SPACING * self.duration_seconds
        speech_scores = score_speech(envelope) * _compute_bass_factors(decimated.reshape(len(window), -1))
        self.envelopes.append(envelope)
        self.speech_scores.append(speech_scores)
        self.weights.append(_WINDOW_STEPS * _STEP_SECONDS + interval_seconds)
        self._window_start_seconds = self.duration_seconds + interval_seconds
        if not self.is_production_codec and speech_scores.max() == 1 and self._is_one_mix(window):
            self._speech_window_count += 1
            self.is_settled = self._is_only_track or self._speech_window_count >= _SETTLED_WINDOW_COUNT

    def _is_one_mix(self, window: FloatArray) -> bool:
        if len(window) == 2:
            products = window @ window.T
            return bool(abs(products[0, 1]) > _MIN_STEREO_CORRELATION * products.trace() / 2)
        return len(window) == 1 or (self.is_surround_codec and "LFE" in self.channel_names)


def score_speech(envelopes: FloatArray) -> FloatArray:
    """Return how much each window of `envelopes`, (..., _WINDOW_STEPS) power, is modulated like speech, from 0 to 1."""
    levels_db = 10 * np.log10(envelopes)
    levels_db = np.maximum(levels_db, levels_db.max(axis=-1, keepdims=True) - _RISE_DYNAMIC_RANGE_DB)
    modulation_db = compute_modulation_db(envelopes)
    min_rise_db = np.minimum(_MIN_RISE_FRACTION * modulation_db, _CLEAR_RISE_DB)
    rise_counts = (np.diff(levels_db) > min_rise_db[..., None]).sum(axis=-1)
    modulation_scores = np.interp(modulation_db, _MODULATION_RANGE_DB, (0, 1))
    return np.asarray(modulation_scores * np.interp(rise_counts, _RISE_COUNT_RANGE, (0, 1)))


def compute_modulation_db(envelopes: FloatArray) -> FloatArray:
    """Return the range from the 10th to the 90th percentile of each window of (..., _WINDOW_STEPS) `envelopes`."""
    levels = np.sort(envelopes)
    margin = _WINDOW_STEPS // 10
    return np.asarray(10 * np.log10(levels[..., -1 - margin] / levels[..., margin]))


def _compute_bass_factors(signals: FloatArray) -> FloatArray:
    """Return the factor by which bass lowers the speech score of each of one window's (channels, n) `signals`."""
    spectra = np.square(np.abs(np.fft.rfft(signals)))
    total_powers = spectra[:, _BASS_BAND.start :].sum(axis=1) + _FLOOR_POWER
    bass_fractions = spectra[:, _BASS_BAND].sum(axis=1) / total_powers
    return np.asarray(np.interp(bass_fractions, _BASS_FRACTION_RANGE, (1, _MIN_BASS_FACTOR)))
