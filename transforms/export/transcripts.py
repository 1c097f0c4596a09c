"""Selection of one of a video's transcripts, and its conversion to normalized units without overlaps."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms.captions.cues import Cue
from facetracks.transforms.captions.languages import detect_language, normalize_language
from facetracks.transforms.captions.speakers import has_speaker_change, starts_new_speaker
from facetracks.transforms.captions.words import get_separator, group_tokens
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.number_spelling import continues_number, has_unspelled_symbol
from facetracks.transforms.export.text_normalization import (
    has_censored_word,
    has_lyrics,
    is_sound_description,
    normalize_text,
)
from facetracks.transforms.export.units import Loss, Unit
from facetracks.transforms.tables.transcripts import RECOGNIZER_SOURCE

FORCED_FILE_NAME = re.compile(r"[._ -]forced(?:[._ -]\w+){0,2}\.\w+$", re.IGNORECASE)
_MAX_OVERLAP_SECONDS = 0.25  # cues that overlap by no more than this stay separate


class TranscriptError(InputError):
    """A video's transcript is unreadable, or none of its transcripts is the unambiguous choice."""


def select_units(captions: pa.Table, selector: str | None, audio_language: str | None) -> list[Unit]:
    """Return the timed words, or else the cues, of one transcript in `captions`, sorted by time.

    `selector` is the `captions` option.
    """
    if not len(captions):
        return []
    source = _select_source(captions, selector, audio_language)
    rows = captions.filter(pc.equal(captions["source"], source)).sort_by("start_time").to_pylist()
    return _resolve_overlaps(sorted(_generate_units(rows, audio_language), key=lambda unit: unit.start))


def _generate_units(rows: list[Row], audio_language: str | None) -> Iterator[Unit]:
    """Yield the units of one transcript's `rows`. A description of a sound yields none."""
    full_text = " ".join(row["text"] for row in rows)
    has_lower_case = sum(map(str.islower, full_text)) > sum(map(str.isupper, full_text))
    is_untagged = not all(normalize_language(row["language"]) for row in rows)
    default_language = (normalize_language(audio_language) or detect_language(full_text)) if is_untagged else None
    previous_text = ""
    previous_speaker = previous_language = None
    for cue_index, row in enumerate(rows):
        has_speech = normalize_text(row["text"]) or has_censored_word(row["text"])
        if not has_speech or is_sound_description(row["text"], has_lower_case and not row["words"]):
            continue
        language = normalize_language(row["language"]) or default_language
        speaker = row.get("speaker") or previous_speaker
        starts_turn = (speaker, language) != (previous_speaker, previous_language)
        previous_speaker, previous_language = speaker, language
        for cue in _split_row(row):
            starts_turn |= starts_new_speaker(cue.text)
            if (text := normalize_text(cue.text, language)) or has_censored_word(cue.text):
                yield Unit(
                    cue.start,
                    cue.end,
                    text,
                    get_separator(previous_text, cue.text),
                    language,
                    row.get("confidence"),
                    is_word=bool(cue.words),
                    is_aligned=bool(cue.words) and row["source"] == RECOGNIZER_SOURCE,
                    cue_index=cue_index,
                    starts_turn=starts_turn,
                    loss=_find_text_loss(row["text"], cue.text, text),
                )
                starts_turn = False
            previous_text = cue.text


def _find_text_loss(row_text: str, cue_text: str, label: str) -> Loss | None:
    """Return why `label`, which is from `cue_text` within `row_text`, does not match one person's speech."""
    if has_lyrics(row_text):
        return Loss.MUSIC
    if has_censored_word(cue_text):
        return Loss.CENSORED
    if has_speaker_change(cue_text):
        return Loss.UNCERTAIN_SPEAKER
    return Loss.UNSPELLED if has_unspelled_symbol(label) else None


def _split_row(row: Row) -> list[Cue]:
    """Return the words of a row of `captions` if they have times, and otherwise its cue."""
    tokens = [Cue(word["start_time"], word["end_time"], word["text"]) for word in row["words"] or ()]
    words: list[Cue] = []
    for word in group_tokens(row["text"], tokens):
        if words and continues_number(words[-1].text, word.text):
            words[-1] = replace(words[-1], end=word.end, text=f"{words[-1].text} {word.text}")
        else:
            words.append(word)
    return words or [Cue(row["start_time"], row["end_time"], row["text"])]


def _select_source(captions: pa.Table, selector: str | None, audio_language: str | None) -> str:
    """Return the best-ranked `source` that matches `selector` or `audio_language`. Timed words break ties."""
    languages = dict(zip(captions["source"].to_pylist(), captions["language"].to_pylist()))
    if RECOGNIZER_SOURCE in languages and not selector:  # its language is that of the speech, whatever the audio's tag
        return RECOGNIZER_SOURCE
    ranks = {
        source: _rank_source(source, language)
        for source, language in languages.items()
        if _is_candidate(source, language, selector, audio_language)
    }
    listing = ", ".join(f"{source} in {language}" if language else source for source, language in languages.items())
    if not ranks:
        expected = selector or f"the audio language {audio_language}"
        raise TranscriptError(f"the transcripts do not match {expected} ({listing}): select one with --captions")
    best_sources = [source for source, rank in ranks.items() if rank == min(ranks.values())]
    best_languages = [languages[source] for source in best_sources if normalize_language(languages[source])]
    if not all(_is_same_language(language, best_languages[0]) for language in best_languages):
        raise TranscriptError(f"the transcripts are in several languages ({listing}): select one with --captions")
    sources_with_words = set(captions.filter(pc.is_valid(captions["words"]))["source"].to_pylist())
    return str(min(best_sources, key=lambda source: source not in sources_with_words))


def _is_candidate(source: str, language: str | None, selector: str | None, audio_language: str | None) -> bool:
    if selector:
        return source.lower().endswith(selector.lower()) or _is_same_language(language, selector)
    if not normalize_language(language) or not normalize_language(audio_language):
        return True
    return _is_same_language(language, audio_language)


def _rank_source(source: str, language: str | None) -> tuple[bool, bool, bool, bool]:
    """Return a sort key: files without a language in their name, other files, subtitle streams, and then CEA-608.

    Forced subtitles are last, because they translate only foreign dialogue.
    """
    is_forced = bool(FORCED_FILE_NAME.search(source))
    is_embedded = "." not in source
    has_language_in_name = bool(language and re.search(rf"[._ -]{re.escape(language)}[._ -]", source))
    return is_forced, is_embedded, has_language_in_name, source == "CEA-608"


def _is_same_language(tag: str | None, other_tag: str | None) -> bool:
    """Return whether two tags name one language. A tag that names none, such as qaa, matches only itself."""
    if tag is None or other_tag is None:
        return False
    return (normalize_language(tag) or tag.lower()) == (normalize_language(other_tag) or other_tag.lower())


def _resolve_overlaps(units: list[Unit]) -> list[Unit]:
    """Return sorted `units` without overlaps.

    If most overlap, they are roll-up captions, and each ends where the next starts. Otherwise overlapping units are
    merged.
    """
    overlap_count = sum(first.end - second.start > _MAX_OVERLAP_SECONDS for first, second in itertools.pairwise(units))
    is_roll_up = overlap_count > max(len(units) / 2, 2)
    resolved_units = units[:1]
    for unit in units[1:]:
        previous = resolved_units[-1]
        if previous.end - unit.start <= _MAX_OVERLAP_SECONDS:
            resolved_units.append(unit)
        elif is_roll_up:
            resolved_units[-1] = replace(previous, end=unit.start)
            resolved_units.append(unit)
        else:
            text = previous.text + unit.separator + unit.text
            loss = previous.loss or unit.loss or (Loss.UNCERTAIN_SPEAKER if unit.starts_turn else None)
            resolved_units[-1] = replace(previous, end=max(previous.end, unit.end), text=text, loss=loss)
    return resolved_units
