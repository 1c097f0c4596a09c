"""Grouping of a recognizer's timed tokens into words."""

import itertools
import re
from collections.abc import Sequence

from facetracks.transforms.captions.cues import Cue

NON_SPEECH_PATTERN = r"\[[^\]]*\]|\([^)]*\)|\uff08[^\uff09]*\uff09|\u3010[^\u3011]*\u3011|<\w+>"  # [music], (laughs)
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces between words.
_UNSPACED_LETTER = re.compile(
    r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)


def get_separator(previous_text: str, text: str) -> str:
    """Return what belongs between two words: nothing in a script without spaces, and otherwise a space."""
    return "" if _UNSPACED_LETTER.match(previous_text[-1:]) and _UNSPACED_LETTER.match(text) else " "


def join_tokens(tokens: Sequence[str]) -> str:
    """Return the text of `tokens`. If any starts with a space, as Whisper's do, they contain all of the spaces."""
    if any(token.startswith(" ") for token in tokens):
        return "".join(tokens)
    return "".join(get_separator(previous, token) + token for previous, token in itertools.pairwise(["", *tokens]))


def group_tokens(text: str, tokens: Sequence[Cue]) -> list[Cue]:
    """Split `text` into the intervals that no clip may split, each with its `tokens` as `words`.

    Whisper times "50" and ",000" separately, and also "[door" and "slams]". Only `text` shows which form one unit.
    """
    tokens = [token for token in tokens if token.text]
    offsets = _locate_tokens(text, tokens)
    if offsets is None:
        text = join_tokens([token.text for token in tokens])
        offsets = _locate_tokens(text, tokens) or []
    bracketed_offsets = {
        offset for match in re.finditer(NON_SPEECH_PATTERN, text) for offset in range(match.start() + 1, match.end())
    }
    boundaries = [(0, 0)]  # the index of a group's first token, and the offset of its text
    for index in range(1, len(offsets)):
        offset = _find_word_boundary(text, offsets[index - 1] + len(tokens[index - 1].text), offsets[index])
        if offset is not None and offset not in bracketed_offsets:
            boundaries.append((index, offset))
    boundaries.append((len(tokens), len(text)))
    return [
        Cue(tokens[first].start, tokens[end - 1].end, text[start_offset:end_offset].strip(), tuple(tokens[first:end]))
        for (first, start_offset), (end, end_offset) in itertools.pairwise(boundaries)
        if end > first
    ]


def _locate_tokens(text: str, tokens: Sequence[Cue]) -> list[int] | None:
    """Return the offset of each of `tokens` in `text`, or None unless they contain all of its letters and digits."""
    offsets = []
    end = 0
    for token in tokens:
        offset = text.find(token.text, end)
        if offset < 0 or any(map(str.isalnum, text[end:offset])):
            return None
        offsets.append(offset)
        end = offset + len(token.text)
    return None if any(map(str.isalnum, text[end:])) else offsets


def _find_word_boundary(text: str, previous_end: int, start: int) -> int | None:
    """Return the offset at which a word starts between two tokens, or None if they are parts of one word."""
    if space := re.search(r"\s\S*\Z", text[previous_end:start]):
        return previous_end + space.start()
    previous_character = text[start - 1]
    follows_latin_word = previous_character.isalnum() and not _UNSPACED_LETTER.match(previous_character)
    return start if _UNSPACED_LETTER.match(text, start) and not follows_latin_word else None
