"""Normalization of caption text into the labels that speech recognizers train on."""

import re
import unicodedata

from facetracks.transforms.captions.speakers import DASH_PATTERN, SPEAKER_NAME_PATTERN
from facetracks.transforms.captions.words import NON_SPEECH_PATTERN
from facetracks.transforms.export.number_spelling import has_unspelled_symbol, spell_numbers

_NON_SPEECH = re.compile(rf"{NON_SPEECH_PATTERN}|(?<![\w*])\*[^*]+\*(?![\w*])")  # also *sighs*
_MUSIC_MARK = re.compile(r"[\u2669-\u266c\U0001f3b5\U0001f3b6]|^\W*#(?!\w)|\s#\s*$")  # teletext has "#" for a note
# As in "f***", "sh*t", "[bleep]" and YouTube's "[ __ ]".
_CENSORED_WORD = re.compile(r"[^\W\d]\*+[^\W\d]|(?<![\w*])[^\W\d]+\*\*|[\[(]\s*(?:_+|bleep\w*)\s*[\])]", re.IGNORECASE)
_SOUND_NAME = re.compile(r"\W*(?:applau\w+|laughter|m[uú]si(?:c|ca|k|que)(?: playing)?|muziek)\W*", re.IGNORECASE)
_UNPUNCTUATED_WORDS = re.compile(r"[^\W\d]{4}[^\W\d]*(?: [^\W\d]+)*|[^\W\d]+(?: [^\W\d]+)+")
_MARKED_SPEAKER_NAME = re.compile(f">>{SPEAKER_NAME_PATTERN}")
_ANY_SPEAKER_NAME = re.compile(f"(?:^{DASH_PATTERN}?|>>|(?<=[.?!] )){SPEAKER_NAME_PATTERN}")
_WORD_CATEGORIES = ("L", "M", "N")  # Unicode letters, marks and numbers


def normalize_text(text: str, language: str | None = None) -> str:
    """Return the spoken words of `text` in lower case, with no punctuation but apostrophes inside words.

    Numbers and symbols are spelled out in `language`. Those that it has no rule for stay as they are.
    """
    text = unicodedata.normalize("NFKC", text).replace("\u2019", "'")
    text = _NON_SPEECH.sub(" ", text)
    # In text that is all upper case, only ">>" distinguishes a speaker's name from speech.
    speaker_name = _MARKED_SPEAKER_NAME if text.isupper() else _ANY_SPEAKER_NAME
    text = spell_numbers(speaker_name.sub(" ", text).lower(), language)
    symbols_to_spaces = {
        ord(character): " "
        for character in set(text) - {"'"}
        if not unicodedata.category(character).startswith(_WORD_CATEGORIES) and not has_unspelled_symbol(character)
    }
    words = (word.strip("'") for word in text.translate(symbols_to_spaces).split())
    return " ".join(word for word in words if word)


def has_lyrics(text: str) -> bool:
    """Return whether a cue marks its words as sung."""
    return bool(_MUSIC_MARK.search(text))


def has_censored_word(text: str) -> bool:
    return bool(_CENSORED_WORD.search(text))


def is_sound_description(text: str, has_lower_case: bool) -> bool:
    """Return whether a whole cue describes a sound without brackets, as "Applause" and "DOOR SLAMS" do.

    `has_lower_case` is whether its transcript writes speech in lower case.
    """
    is_upper_case_phrase = has_lower_case and text.isupper() and _UNPUNCTUATED_WORDS.fullmatch(text)
    return bool(is_upper_case_phrase or _SOUND_NAME.fullmatch(text))
