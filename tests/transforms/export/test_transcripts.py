"""The choice among a video's transcripts."""

import json

import pytest

import facetracks
from facetracks import ExportOptions
from facetracks.transforms.captions.cues import Cue, Transcript
from facetracks.transforms.export.segmentation import merge_units
from facetracks.transforms.export.transcripts import select_units
from facetracks.transforms.tables.captions import build_caption_rows
from tests.support.corpora import SRT_TEXT
from tests.support.synthetic_speech import write_speaker_video


def test_selection_requires_one_language_and_prefers_timed_words(tmp_path):
    video_path = write_speaker_video(tmp_path / "a.mp4", 4, (0.4, 3.6))
    for language in ("en", "de"):
        (tmp_path / f"a.{language}.srt").write_text(SRT_TEXT.replace("now", language))

    def get_labels_or_reasons(**options):
        export_options = ExportOptions("syncnet", **options)
        result = facetracks.export(tmp_path / "index", tmp_path / "corpus", export_options, dry_run=True)
        return [clip["text"] or clip["reason"] for clip in result.clips.to_pylist()]

    facetracks.index(video_path, tmp_path / "index")
    assert "several languages" in get_labels_or_reasons()[0]
    assert "do not match fr" in get_labels_or_reasons(captions="fr")[0]
    assert get_labels_or_reasons(captions="ger") == ["bin blue at f two de"]

    start_times = 0.5, 1.1, 2.2, 2.8, 3.8
    words = [{"word": word, "start": start, "end": start + 0.6} for word, start in zip("abcde", start_times)]
    segment = {"start": 0, "end": 5, "text": "a b c d e", "words": words}
    (tmp_path / "a.json").write_text(json.dumps({"segments": [segment]}))
    facetracks.index(video_path, tmp_path / "index")
    assert get_labels_or_reasons(max_seconds=2) == ["a b", "c d"], "the last word ends after the track"


def get_labels(transcripts, audio_language=None):
    units = select_units(build_caption_rows("video", transcripts), None, audio_language)
    clips = [segment for segment in merge_units(units, 0, 20, 20) if not segment.loss]
    return ["".join(unit.separator + unit.text for unit in clip.units).strip() for clip in clips]


@pytest.mark.parametrize(
    ("text", "tokens", "expected_label"),
    [
        ("Pay 50,000 now.", "Pay|50|,000|now.", "pay fifty thousand now"),
        ("Pay $5 million now.", "Pay|$5|million|now.", "pay five million dollars now"),
        ("Pay 3.5% now.", "Pay|3|5|now", "pay three point five percent now"),
        ("Et aujourd'hui", "Et|aujourd|'hui", "et aujourd'hui"),
        ("我们用iPhone拍。", "我们|用|i|Phone|拍。", "我们用iphone拍"),
        ("Go [door slams] away", "Go|[door|slams]|away", "go away"),
        ("Go (door slams) away", "Go|door|slams|away", "go away"),
        ("An edited text", "Other|words", "other words"),
    ],
)
def test_timed_words_are_joined_as_in_segment_text(text, tokens, expected_label):
    words = tuple(Cue(index / 4, (index + 1) / 4, token) for index, token in enumerate(tokens.split("|")))

    assert get_labels([Transcript("a.json", "en", (Cue(0, 2, text, words),))]) == [expected_label]


@pytest.mark.parametrize(
    ("language", "audio_language"),
    [("german", "deu"), ("Norwegian", "nob"), ("en", "qaa"), ("en", "mul"), ("en", "mis"), ("und", "fra")],
)
def test_transcript_matches_audio_language(language, audio_language):
    assert get_labels([Transcript("a.json", language, (Cue(0, 1, "Ja"),))], audio_language) == ["ja"]


def test_forced_subtitles_rank_last():
    transcripts = [
        Transcript(name, "en", (Cue(0, 1, text),)) for name, text in [("a.en.forced.srt", "x"), ("stream 2", "y")]
    ]

    assert get_labels(transcripts) == ["y"]


def test_label_has_one_speaker():
    cues = (Cue(0, 1, "One", speaker="A"), Cue(1, 2, "Two", speaker="B"), Cue(2, 3, "Yes. \u2013 No."))

    assert get_labels([Transcript("a.vtt", None, cues)]) == ["one", "two"]


@pytest.mark.parametrize(
    ("texts", "language", "expected_labels"),
    [
        (["One", ">> Two", "- Three", "four"], "en", ["one", "two", "three four"]),
        (["One", "\u266a la la \u266a", "two", "# la la"], "en", ["one", "two"]),
        (
            ["Come in, please", "DOOR SLAMS", "(laughs)", "Applause", "and sit down there"],
            "en",
            ["come in please", "and sit down there"],
        ),
        (["ALL OF IT", "IS SPOKEN"], "en", ["all of it is spoken"]),
        (["Ja", "5 %"], None, ["ja"]),
        (["There are 5 of them in the house"], None, ["there are five of them in the house"]),
    ],
    ids=["speaker_marks", "lyrics", "sound_effects", "upper_case", "unknown_language", "detected_language"],
)
def test_label_has_only_one_speakers_spelled_words(texts, language, expected_labels):
    cues = tuple(Cue(index, index + 1, text) for index, text in enumerate(texts))

    assert get_labels([Transcript("a.vtt", language, cues)]) == expected_labels


def test_label_has_one_language():
    transcripts = [Transcript("whisper", "en", (Cue(0, 1, "2"),)), Transcript("whisper", "de", (Cue(1, 2, "2"),))]

    assert get_labels(transcripts) == ["two", "zwei"]


@pytest.mark.parametrize("censored_word", ["f***ing", "sh*t", "f***", "[ __ ]", "(BLEEP)"])
def test_censored_word_is_in_no_label(censored_word):
    words = tuple(Cue(index / 4, (index + 1) / 4, text) for index, text in enumerate(["Oh", censored_word, "no"]))
    timed_cue = Cue(0, 1, f"Oh {censored_word} no", words)
    cues = (timed_cue, Cue(5, 6, timed_cue.text), Cue(9, 10, "*sighs* Fine"))

    assert get_labels([Transcript("a.json", "en", cues)]) == ["oh", "no", "fine"]
