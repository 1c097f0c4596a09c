"""Grouping of recognized words into sentences, and rejection of text that nobody spoke."""

import re
import statistics
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from facetracks.transforms.captions.cues import Cue
from facetracks.transforms.captions.words import NON_SPEECH_PATTERN

_SENTENCE_END = re.compile(r"[.?!\u3002\uff1f\uff01\u0964\u061f]\W*$")
_TITLE = re.compile(r"\b(Mr|Mrs|Ms|Dr|Prof|St)\.$")
_MAX_PAUSE_SECONDS = 1.0  # within a sentence
_MAX_COMPRESSION_RATIO = 2.4  # OpenAI's threshold
_MAX_LETTERS_PER_SECOND = 60  # fast speech has 25; text without audio is aligned to almost no time
_MIN_CONFIDENCE = 0.2
_MAX_REQUIRED_CONFIDENCE = 0.5  # between the two, a sentence's confidence must reach its no-speech probability


def is_loop(text: str) -> bool:
    """Return whether `text` is more repetitive than speech is."""
    # One byte per character. In UTF-8, ordinary Hindi or Thai would exceed the threshold.
    data = bytes(ord(character) % 256 for character in text)
    return len(data) > _MAX_COMPRESSION_RATIO * len(zlib.compress(data))


def build_sentences(words: Sequence[Cue]) -> list[Cue]:
    """Return the plausible sentences of `words`, whose texts include their leading spaces."""
    return list(filter(_is_plausible, map(_join_words, _split_sentences(words))))


def _split_sentences(words: Sequence[Cue]) -> Iterator[Sequence[Cue]]:
    start_index = 0
    for index, word in enumerate(words, 1):
        is_last = index == len(words) or words[index].start - word.end > _MAX_PAUSE_SECONDS
        if is_last or (_SENTENCE_END.search(word.text) and not _TITLE.search(word.text) and _starts_word(words[index])):
            yield words[start_index:index]
            start_index = index


def _starts_word(word: Cue) -> bool:
    """Return False for the rest of a word that Whisper divided at a period, as in "3.5" or "example.com"."""
    return not re.match(r"[A-Za-z0-9]", word.text)


def _join_words(words: Sequence[Cue]) -> Cue:
    return Cue(
        words[0].start,
        words[-1].end,
        "".join(word.text for word in words).strip(),
        tuple(replace(word, text=word.text.strip()) for word in words),
        confidence=statistics.fmean(word.confidence or 0 for word in words),
        no_speech_probability=words[0].no_speech_probability,
    )


def _is_plausible(sentence: Cue) -> bool:
    letter_count = sum(map(str.isalnum, re.sub(NON_SPEECH_PATTERN, "", sentence.text)))
    has_plausible_rate = 0 < letter_count <= _MAX_LETTERS_PER_SECOND * (sentence.end - sentence.start)
    min_confidence = max(_MIN_CONFIDENCE, min(sentence.no_speech_probability or 0, _MAX_REQUIRED_CONFIDENCE))
    return has_plausible_rate and (sentence.confidence or 0) >= min_confidence and not is_loop(sentence.text)
