"""Parse the JSON transcripts of Whisper, WhisperX, whisper.cpp, OpenAI's API and Hugging Face's pipeline."""

import contextlib
import itertools
import json
import math
import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from facetracks.transforms.captions.cues import CaptionFormatError, Cue, ParsedCaptions
from facetracks.transforms.captions.markup import parse_html_cue
from facetracks.transforms.captions.words import group_tokens, join_tokens

type _JsonObject = dict[str, Any]

_ENTRY_ERRORS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_MAX_MEDIAN_WORD_SECONDS = 1.0
_WORD_CONFIDENCE_KEYS = ("probability", "score", "confidence")


def parse_whisper_json(text: str) -> ParsedCaptions:
    """Parse `text`. JSON of another type, such as a video's metadata, has no cues."""
    try:
        document = json.loads(text, parse_constant=lambda _: None)  # NaN and Infinity become null
    except (json.JSONDecodeError, RecursionError) as error:
        raise CaptionFormatError(f"the file is not valid JSON: {error}") from error
    if isinstance(document, list) and len(document) == 1:  # a batch of one file
        document = document[0]
    if not isinstance(document, dict):
        return ParsedCaptions([])
    if document.keys() == {"text"} and document["text"]:
        raise CaptionFormatError("the transcript has no timestamps: transcribe with return_timestamps or verbose_json")
    try:
        return _parse_document(_convert_whisper_cpp(_convert_hugging_face(document)))
    except _ENTRY_ERRORS as error:
        raise CaptionFormatError(
            "the file is not in Whisper's format: each segment and word needs text, start and end"
        ) from error


def _parse_document(document: _JsonObject) -> ParsedCaptions:
    segment_entries = [entry for entry in _get_objects(document, "segments") if "text" in entry or "words" in entry]
    word_entries = _get_objects(document, "words")
    language = document["language"] if isinstance(document.get("language"), str) else None
    words = _parse_words(word_entries)
    if not segment_entries:
        text = document["text"] if isinstance(document.get("text"), str) else _join_word_entries(word_entries)
        cues = [
            replace(cue, speaker=cue.words[0].speaker, confidence=_average_confidences(cue.words))
            for cue in group_tokens(text, words)
        ]
        return ParsedCaptions(cues, language)
    cues = []
    for entry in segment_entries:
        with contextlib.suppress(*_ENTRY_ERRORS):
            cues.append(_parse_segment(entry))
    if not cues:
        raise ValueError("no segment is valid")
    return ParsedCaptions(_assign_words(cues, words), language, len(segment_entries) - len(cues))


def _convert_hugging_face(document: _JsonObject) -> _JsonObject:
    """Return `document` in Whisper's format if it has `chunks`, which are either segments or words."""
    # insanely-fast-whisper repeats the chunks in `speakers`, each with its speaker.
    for key in ("speakers", "chunks"):
        if chunks := [chunk for chunk in _get_objects(document, key) if "timestamp" in chunk and "text" in chunk]:
            break
    else:
        return document
    entries: list[_JsonObject] = []
    next_start = math.inf  # Whisper predicts no end for speech that is cut off
    for chunk in reversed(chunks):
        start, end = _parse_timestamp(chunk["timestamp"])
        entries.append(chunk | {"start": start, "end": next_start if end is None else end, "text": chunk["text"] or ""})
        next_start = next_start if start is None else start
    entries.reverse()
    durations = [entry["end"] - entry["start"] for entry in entries if entry["start"] is not None]
    are_words = all(len(entry["text"].split()) <= 1 for entry in entries)
    are_words = are_words and statistics.median_low(durations) <= _MAX_MEDIAN_WORD_SECONDS
    language = document.get("language") or chunks[0].get("language")
    return {"words" if are_words else "segments": entries, "language": language}


def _parse_timestamp(timestamp: Any) -> tuple[float | None, float | None]:
    """Return the start and end of a chunk. Both are None if `timestamp` is malformed."""
    try:
        start, end = (None if time is None else float(time) for time in timestamp)
    except TypeError, ValueError:
        return None, None
    return start, end


def _convert_whisper_cpp(document: _JsonObject) -> _JsonObject:
    """Return `document` in Whisper's format if it has whisper.cpp's `transcription`, whose times are milliseconds."""
    segments = [
        entry | {"start": entry["offsets"]["from"] / 1000, "end": entry["offsets"]["to"] / 1000}
        for entry in _get_objects(document, "transcription")
        if "offsets" in entry
    ]
    return {"segments": segments, "language": document.get("result", {}).get("language")} if segments else document


def _get_objects(document: _JsonObject, key: str) -> list[_JsonObject]:
    """Return `document[key]` if it is a list of objects, and otherwise an empty list."""
    value = document.get(key)
    return value if isinstance(value, list) and all(isinstance(entry, dict) for entry in value) else []


def _assign_words(cues: list[Cue], words: tuple[Cue, ...]) -> list[Cue]:
    """Attach each of `words` to the cue that it starts in. OpenAI's API lists words separately from segments."""
    cue_indices = np.searchsorted([cue.start for cue in cues[1:]], [word.start for word in words], "right")
    result = list(cues)
    for cue_index, pairs in itertools.groupby(zip(cue_indices.tolist(), words), lambda pair: pair[0]):
        result[cue_index] = replace(cues[cue_index], words=tuple(word for _, word in pairs))
    return result


def _parse_segment(entry: _JsonObject) -> Cue:
    word_entries = entry.get("words") or []
    words = _parse_words(word_entries, entry["start"])
    confidence = _get_probability(entry, "confidence")
    if confidence is None and isinstance(log_probability := entry.get("avg_logprob"), (int, float)):
        confidence = math.exp(min(log_probability, 0))
    return replace(
        _create_cue(entry["start"], entry["end"], entry.get("text") or _join_word_entries(word_entries), entry),
        words=words,
        confidence=_average_confidences(words) if confidence is None else confidence,
        no_speech_probability=_get_probability(entry, "no_speech_prob"),
    )


def _parse_words(entries: list[_JsonObject], segment_start: float = 0.0) -> tuple[Cue, ...]:
    """Parse word `entries`. A missing time defaults to the previous word's end, or at first to `segment_start`.

    WhisperX gives no time to a word that it cannot align, such as a numeral.
    """
    words: list[Cue] = []
    for entry in entries:
        default_time = words[-1].end if words else segment_start
        start = default_time if entry.get("start") is None else entry["start"]
        end = default_time if entry.get("end") is None else entry["end"]
        word = _create_cue(start, end, _get_word_text(entry), entry)
        words.append(replace(word, confidence=_get_probability(entry, *_WORD_CONFIDENCE_KEYS)))
    return tuple(words)


def _get_word_text(entry: _JsonObject) -> Any:
    return entry["word" if "word" in entry else "text"]


def _join_word_entries(entries: list[_JsonObject]) -> str:
    return join_tokens([_get_word_text(entry) for entry in entries])


def _get_probability(entry: _JsonObject, *keys: str) -> float | None:
    """Return the first value of `keys` in `entry` that is a number from 0 to 1."""
    values = map(entry.get, keys)
    return next((float(value) for value in values if isinstance(value, (int, float)) and 0 <= value <= 1), None)


def _average_confidences(words: tuple[Cue, ...]) -> float | None:
    confidences = [word.confidence for word in words if word.confidence is not None]
    return statistics.fmean(confidences) if confidences else None


def _create_cue(start: Any, end: Any, text: str, entry: _JsonObject) -> Cue:
    speaker = None if entry.get("speaker") is None else str(entry["speaker"])
    cue = parse_html_cue(float(start), float(end), text)
    if not math.isfinite(cue.start) or math.isnan(cue.end):
        raise ValueError(f"start must be finite and end a number, got {start} and {end}")
    return replace(cue, text=cue.text.strip(), speaker=speaker)
