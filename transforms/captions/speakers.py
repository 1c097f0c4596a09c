"""The marks of a speaker and of a speaker change in plain caption text: ">>", dialogue dashes and "NAME:"."""

import re

_UPPER = "".join(filter(str.isupper, map(chr, range(0x530))))  # Latin, Greek and Cyrillic
DASH_PATTERN = r"[-\u2010-\u2015\u2212\uff0d]"
_SENTENCE_END = r"[.?!\u2026\u3002\uff01\uff1f][\"'\u201d\u00bb]?"
_NAME_WORD = rf"[{_UPPER}][{_UPPER}.'-]+"
_NAME = rf"{_NAME_WORD}(?: {_NAME_WORD})?(?: #?\d)?"
_NAME_END = r"(?: ?\([^()]*\))? ?:\s"  # as in "ANNE (on phone): "
SPEAKER_NAME_PATTERN = rf"\s*[{_UPPER}][{_UPPER}.' -]{{1,24}}(?:#?\d ?)?:(?=\s)"

_SPEAKER_CHANGE = re.compile(
    rf"""
    \w.*>>.*\w
    | ^{DASH_PATTERN}.*\w.*\s{DASH_PATTERN}\s*\w
    | {_SENTENCE_END}\s{DASH_PATTERN}\s*[\u00bf\u00a1]?\w
    | [\u3002\uff01\uff1f]{DASH_PATTERN}\s*\w
    """,
    re.VERBOSE,
)
_LATER_NAME = re.compile(rf"\w\w\w{_SENTENCE_END}\s(?<!MRS\. ){_NAME}{_NAME_END}")  # "DR. " ends no sentence
_LEADING_NAME = re.compile(rf"(?:>>+ ?|{DASH_PATTERN} ?)?({_NAME}){_NAME_END}")
_LEADING_CAPITALIZED_NAME = re.compile(rf"[{_UPPER}]\w*(?: [{_UPPER}\d]\w*)?{_NAME_END}")
_LEADING_DASH = re.compile(rf"{DASH_PATTERN}\s*([^\W\d])")
_TRAILING_SENTENCE_END = re.compile(rf"(?:{_SENTENCE_END}|{DASH_PATTERN})\s*$")


def has_speaker_change(text: str) -> bool:
    """Return whether the single line `text` marks a new speaker after its start."""
    return bool(_SPEAKER_CHANGE.search(text) or _LATER_NAME.search(text))


def starts_new_speaker(text: str) -> bool:
    """Return whether `text` starts with ">>" or a dialogue dash."""
    return text.startswith(">>") or bool(_LEADING_DASH.match(text))


def find_speaker_name(text: str) -> str | None:
    """Return the upper-case name that `text` starts with. If all of `text` is upper case, ">>" must precede it."""
    match = _LEADING_NAME.match(text)
    return match[1] if match and (text.startswith(">>") or not text.isupper()) else None


def ends_sentence(text: str) -> bool:
    """Return whether `text` ends with final punctuation, or with the dash of an interruption."""
    return bool(_TRAILING_SENTENCE_END.search(text))


def join_lines(lines: list[str]) -> str:
    """Join the lines of a cue. Insert ">>" where only the line break shows that the speaker changes."""
    text = lines[0]
    for line in lines[1:]:
        needs_mark = _starts_new_speaker(line, text) and not has_speaker_change(f"{text} {line}")
        text += f" >> {line}" if needs_mark else f" {line}"
    return text


def _starts_new_speaker(line: str, previous_text: str) -> bool:
    if dash_match := _LEADING_DASH.match(line):
        return not dash_match[1].islower()  # otherwise the dash continues a sentence
    has_two_names = all(_LEADING_CAPITALIZED_NAME.match(text) for text in (previous_text, line))
    return has_two_names or find_speaker_name(line) is not None
