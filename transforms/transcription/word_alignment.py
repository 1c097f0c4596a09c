"""Word times from an alignment of single characters with the audio.

Whisper's attention follows the token that it predicts. Its own tokens are often whole words, so their times are early
by 0.1 s, and by much more after a pause. Given the same text spelled out, its attention follows each letter.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from facetracks.transforms.captions.cues import Cue

type TextEncoder = Callable[[str], list[int]]
type TokenAligner = Callable[[list[int]], Sequence[float]]  # returns the start time of each token, and the last's end

_MAX_TOKEN_COUNT = 440  # the decoder has 448 positions, including its prompt
_MAX_PASS_COUNT = 3
_ONSET_SECONDS = 0.05  # by which a sound precedes the attention to its letter
# A pause is aligned with the character after it, so that character's duration is limited.
_MAX_LETTER_SECONDS = 0.05
_MAX_SYLLABLE_SECONDS = 0.25  # for a word of one letter, or a character of Chinese, Japanese or Korean
_MAX_END_DELAY_SECONDS = 0.35  # after the original end, since a last letter can also be aligned with a pause
_WORD_PARTS = re.compile(
    r"(?P<prefix>\W*)(?P<first>\w?)(?P<rest>.*?)(?P<suffix>[.,;:!?\"'\u3001\u3002\uff0c]*)", re.DOTALL
)


class _Spelling(NamedTuple):
    tokens: list[int]
    # Indices into `tokens`: of the first letter, of the next one, and of the punctuation after the last.
    boundaries: tuple[int, int, int]
    max_first_seconds: float


def align_words(words: Sequence[Cue], encode: TextEncoder, align_tokens: TokenAligner) -> list[Cue]:
    """Return Whisper's `words`, whose texts include their leading spaces, with more accurate times.

    If the spelled text is too long for the decoder, each of several passes spells a part of it.
    """
    spellings = [_spell_word(word.text, encode) for word in words]
    word_tokens = [encode(word.text) for word in words]
    aligned_words = list(words)
    for indices in _plan_passes(word_tokens, spellings):
        token_lists = [*word_tokens]
        token_lists[indices.start : indices.stop] = (spellings[index].tokens for index in indices)
        offsets = [0, *itertools.accumulate(map(len, token_lists))]
        times = align_tokens(list(itertools.chain.from_iterable(token_lists)))
        for index in indices:
            word, spelling = words[index], spellings[index]
            first, second, end = (float(times[offsets[index] + boundary]) for boundary in spelling.boundaries)
            start = max(first, second - spelling.max_first_seconds) - _ONSET_SECONDS
            end = min(end, word.end + _MAX_END_DELAY_SECONDS)
            # The original times are hardly ever late, so they catch a letter that is aligned with earlier noise.
            aligned_words[index] = replace(word, start=max(start, word.start), end=max(end, word.end))
    return _remove_overlaps(aligned_words)


def _spell_word(text: str, encode: TextEncoder) -> _Spelling:
    match = _WORD_PARTS.fullmatch(text)
    assert match
    parts = [[token for character in part for token in encode(character)] for part in match.groups()]
    first, second, end, _ = itertools.accumulate(map(len, parts))
    is_syllable = not match["rest"] or unicodedata.east_asian_width(match["first"] or " ") == "W"
    max_first_seconds = _MAX_SYLLABLE_SECONDS if is_syllable else _MAX_LETTER_SECONDS
    return _Spelling(list(itertools.chain.from_iterable(parts)), (first, second, end), max_first_seconds)


def _plan_passes(word_tokens: list[list[int]], spellings: list[_Spelling]) -> list[range]:
    """Return the indices of the words to spell in each pass, or no pass if that would take too many."""
    spare_count = _MAX_TOKEN_COUNT - sum(map(len, word_tokens))
    starts = []
    free_count = -math.inf
    for index, (tokens, spelling) in enumerate(zip(word_tokens, spellings)):
        extra_count = len(spelling.tokens) - len(tokens)
        if extra_count > spare_count or spare_count < 0:
            return []
        if extra_count > free_count:
            starts.append(index)
            free_count = spare_count
        free_count -= extra_count
    passes = list(itertools.starmap(range, itertools.pairwise([*starts, len(spellings)])))
    return passes if len(passes) <= _MAX_PASS_COUNT else []


def _remove_overlaps(words: list[Cue]) -> list[Cue]:
    """Move the end of a word and an earlier start of the next one to their mean."""
    times = [time for word in words for time in (word.start, word.end)]
    for index in range(1, len(times) - 1, 2):
        if times[index] > times[index + 1]:
            times[index] = times[index + 1] = (times[index] + times[index + 1]) / 2
    intervals = itertools.batched(itertools.accumulate(times, max), 2)
    return [replace(word, start=start, end=end) for word, (start, end) in zip(words, intervals)]
