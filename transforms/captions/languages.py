"""Language codes and names, as they occur in file names, stream tags and Whisper's output."""

import re

# ISO 639-2: undetermined, multiple, uncoded, no linguistic content, and the range for local use. DVB tags audio
# description as "nar".
_NO_LANGUAGE = re.compile(r"und|mul|mis|zxx|q[a-t][a-z]|nar|unk")
_MAJOR_THREE_LETTER_CODES = ("fil", "haw", "yue")
_EQUIVALENT_CODES = {"nb": "no", "nn": "no", "cmn": "zh"}  # audio is tagged with the macrolanguage
# The characters that detection needs. It confuses shorter texts with related languages, but rarely with English.
_MIN_DETECTION_LENGTH = 200
_MIN_ENGLISH_DETECTION_LENGTH = 20
_MAX_DETECTION_LENGTH = 10_000


def normalize_language(tag: str | None) -> str | None:
    """Return the primary code of `tag`: "de" for each of de, deu, ger, de-AT and German. None if it names no language.

    An unknown `tag` is returned in lower case.
    """
    if not tag or _NO_LANGUAGE.fullmatch(tag.lower()):
        return None
    code = _find_language_code(tag) or tag.lower()
    return _EQUIVALENT_CODES.get(code, code)


def is_major_language(tag: str) -> bool:
    """Return whether `tag` names a language of ISO 639-1. Many words, such as "new", are codes of other ones."""
    code = _find_language_code(tag)
    return code is not None and (len(code) == 2 or code in _MAJOR_THREE_LETTER_CODES)


def is_language_tag(tag: str) -> bool:
    """Return whether `tag` is the code or the name of a language, or "und" for an undetermined one."""
    return tag == "und" or _find_language_code(tag) is not None


def detect_language(text: str) -> str | None:
    """Return the code of the language that `text` is written in, or None if it is too short to tell."""
    import chardet

    language = normalize_language(chardet.detect(text[:_MAX_DETECTION_LENGTH].encode("utf-8-sig"))["language"])
    min_length = _MIN_ENGLISH_DETECTION_LENGTH if language == "en" else _MIN_DETECTION_LENGTH
    return language if len(text) >= min_length else None


def _find_language_code(tag: str) -> str | None:
    import langcodes

    if langcodes.tag_is_valid(tag):
        return langcodes.Language.get(tag).language
    if match := re.fullmatch(r"([a-z]{2})-orig", tag):  # yt-dlp's name for untranslated captions
        return match[1]
    try:
        return langcodes.Language.get(str(langcodes.find(tag))).language if len(tag) > 3 and "_" not in tag else None
    except LookupError:
        return None
