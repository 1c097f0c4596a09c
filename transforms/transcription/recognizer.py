"""Speech recognition of a waveform with faster-whisper."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from faster_whisper import WhisperModel
from faster_whisper.audio import pad_or_trim
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.vad import SpeechTimestampsMap

from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.captions.cues import Cue, Transcript
from facetracks.transforms.captions.languages import normalize_language
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.tables.transcripts import RECOGNIZER_SOURCE
from facetracks.transforms.transcription.sentences import build_sentences, is_loop
from facetracks.transforms.transcription.voice_activity import (
    SampleRange,
    Waveform,
    contains_speech,
    group_into_windows,
    split_at_pause,
)
from facetracks.transforms.transcription.word_alignment import align_words

_BEAM_SIZE = 5
_ALLOCATOR_CACHE_MEGABYTES = 512
_EXPECTED_LANGUAGE_WEIGHT = 10  # a few words often sound slightly more like another language
_MAX_RETRY_DEPTH = 2
_MIN_SPLIT_SECONDS = 4
_MAX_GAP_FRACTION = 0.8  # a gap that is nearly the whole input would be omitted again, so it is decoded in halves
_ATTENTION_FILTER_WIDTH = 3  # encoder steps; the engine's 7 is longer than a letter


class _CachingWhisperModel(WhisperModel):  # type: ignore[misc]
    """Keeps the last encoder output, so that language detection, decoding and alignment share it."""

    _last_features: Any = None
    _last_output: Any = None

    def encode(self, features: Any) -> Any:
        if not np.array_equal(features, self._last_features):
            self._last_output = super().encode(features)
            self._last_features = features
        return self._last_output


class Recognizer:
    def __init__(self, model_directory: Path, thread_count: int) -> None:
        # Otherwise the engine page-faults its attention matrices in again for every layer, in a third of its time.
        os.environ.setdefault("CT2_CPU_ALLOCATOR_CACHE_MB", str(_ALLOCATOR_CACHE_MEGABYTES))
        self._model = _CachingWhisperModel(str(model_directory), "cpu", compute_type="int8", cpu_threads=thread_count)
        # Whisper has its own codes for a few languages, such as "jw" for Javanese.
        self._whisper_codes = {normalize_language(code): code for code in self._model.supported_languages}

    def transcribe_speech(
        self, waveform: Waveform, speech_ranges: list[SampleRange], language: str | None, expected_language: str | None
    ) -> Iterator[Transcript]:
        """Yield a transcript for each window of `speech_ranges`, with times in seconds from the start of `waveform`.

        Without `language`, each window's is detected, with a bias to the previous one or to `expected_language`.
        """
        if language and language not in self._whisper_codes:
            raise UsageError(f"the model does not support the language {language}")
        for window in group_into_windows(speech_ranges):
            speech = np.concatenate([waveform[start:end] for start, end in window])
            window_language = language or self._detect_language(speech, expected_language)
            time_map = SpeechTimestampsMap([speech_range._asdict() for speech_range in window], SAMPLE_RATE)
            words = [_restore_word(word, window, time_map) for word in self._recognize_words(speech, window_language)]
            if sentences := build_sentences(words):
                expected_language = window_language
                yield Transcript(RECOGNIZER_SOURCE, window_language, tuple(sentences))

    def _detect_language(self, speech: Waveform, expected_language: str | None) -> str:
        if not self._model.model.is_multilingual:
            return "en"
        probabilities = dict(self._model.model.detect_language(self._encode_speech(speech))[0])
        scores = {
            language: probabilities.get(f"<|{code}|>", 0) for language, code in self._whisper_codes.items() if language
        }
        if expected_language in scores:
            scores[expected_language] *= _EXPECTED_LANGUAGE_WEIGHT
        return max(scores, key=scores.__getitem__)

    def _encode_speech(self, speech: Waveform) -> Any:
        features = pad_or_trim(self._model.feature_extractor(speech)[:, :-1])  # exactly as `transcribe` computes them
        return self._model.encode(features)

    def _recognize_words(self, speech: Waveform, language: str, depth: int = 0) -> list[Cue]:
        """Return the words in `speech`. Whisper can omit any part of its input, so such parts are decoded again."""
        words = self._decode_words(speech, language)
        if depth == _MAX_RETRY_DEPTH:
            return words
        retried_words = [
            word.shift_times(start / SAMPLE_RATE)
            for start, end in _find_omissions(speech, words)
            for word in self._recognize_words(speech[start:end], language, depth + 1)
        ]
        return sorted(words + retried_words, key=lambda word: word.start)

    def _decode_words(self, speech: Waveform, language: str) -> list[Cue]:
        """Run the decoder once. Return no words if it loops."""
        segments, _ = self._model.transcribe(
            speech,
            language=self._whisper_codes[language],
            beam_size=_BEAM_SIZE,
            temperature=0,  # sampling would make a repeated or resumed job give other text
            condition_on_previous_text=False,
            without_timestamps=True,
            word_timestamps=True,
        )
        segment = next(segments, None)  # the engine would go on to the silence after the last word, and invent text
        if segment is None or segment.seek or is_loop(segment.text):
            return []
        words = [
            Cue(
                word.start,
                word.end,
                word.word,
                confidence=float(word.probability),
                no_speech_probability=segment.no_speech_prob,
            )
            for word in segment.words
        ]
        is_multilingual = self._model.model.is_multilingual
        tokenizer = Tokenizer(self._model.hf_tokenizer, is_multilingual, "transcribe", self._whisper_codes[language])
        return align_words(words, tokenizer.encode, partial(self._align_tokens, speech, tokenizer.sot_sequence))

    def _align_tokens(self, speech: Waveform, prompt: list[int], tokens: list[int]) -> list[float]:
        """Return the time in `speech` at which each of `tokens` starts, and at which the last one ends."""
        frame_count = len(speech) // self._model.feature_extractor.hop_length
        (result,) = self._model.model.align(
            self._encode_speech(speech), prompt, [tokens], frame_count, median_filter_width=_ATTENTION_FILTER_WIDTH
        )
        first_steps = dict(reversed(result.alignments))  # of the encoder, by token index
        return [first_steps[index] / self._model.tokens_per_second for index in range(len(tokens) + 1)]


def _find_omissions(speech: Waveform, words: list[Cue]) -> Iterator[SampleRange]:
    """Yield the ranges of `speech` to decode again, because they have speech but none of `words`."""
    edges = [0, *(round(time * SAMPLE_RATE) for word in words for time in (word.start, word.end)), len(speech)]
    for gap in map(SampleRange, edges[::2], edges[1::2]):
        if not contains_speech(speech[gap.start : gap.end]):
            continue
        if gap.sample_count <= _MAX_GAP_FRACTION * len(speech):
            yield gap
        elif gap.sample_count >= _MIN_SPLIT_SECONDS * SAMPLE_RATE:
            halves = split_at_pause(speech[gap.start : gap.end])
            yield from (SampleRange(gap.start + start, gap.start + end) for start, end in halves)


def _restore_word(word: Cue, window: list[SampleRange], time_map: Any) -> Cue:
    """Convert the times of `word` from the concatenated speech to the waveform, within one of the window's ranges."""
    # A word's start can reach back into a pause, so its end locates it better than its middle.
    range_index = time_map.get_chunk_index(max((word.start + word.end) / 2, word.end - 0.2))
    speech_range = window[range_index]
    times = [time_map.get_original_time(time, range_index) for time in (word.start, word.end)]
    start, end = np.clip(times, speech_range.start / SAMPLE_RATE, speech_range.end / SAMPLE_RATE).tolist()
    return replace(word, start=start, end=end)
