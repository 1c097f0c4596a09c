"""Whisper's JSON transcripts."""

import json

import pytest

from tests.support.captions import get_cues, list_cues, read_sidecar
from tests.support.commands import index_in_process

SEGMENT = {"start": 0.5, "end": 1.2, "text": " Bin 2 now."}
WORDS = [
    {"word": " Bin", "start": 0.5, "end": 0.7},
    {"word": " 2", "end": float("nan")},
    {"word": " now.", "start": 0.9, "end": 1.2},
]


@pytest.mark.parametrize(
    "document",
    [{"segments": [SEGMENT | {"words": WORDS}]}, {"segments": [SEGMENT], "words": WORDS}],
    ids=["words-in-segment", "words-at-top-level"],
)
def test_word_times_are_read(clip, document):
    clip.with_suffix(".json").write_text(json.dumps(document))

    (row,) = index_in_process(clip)["captions"]

    assert [tuple(word.values()) for word in row["words"]] == [(0.5, 0.7, "Bin"), (0.7, 0.7, "2"), (0.9, 1.2, "now.")]


@pytest.mark.parametrize("text", ['{"segments": [{"start": 0, "title": "Weather"}]}', '{"segments": 4}', "[]"])
def test_other_json_is_skipped(clip, text):
    clip.with_suffix(".json").write_text(text)

    tables = index_in_process(clip)

    assert tables["captions"] == []
    assert tables["videos"][0]["captions_error"] is None


def test_speaker_and_confidence_are_stored(clip):
    segment = SEGMENT | {"speaker": "SPEAKER_01", "avg_logprob": -0.5, "no_speech_prob": 0.25}
    clip.with_suffix(".json").write_text(json.dumps({"segments": [segment, {"text": "no times"}]}))

    (row,) = index_in_process(clip)["captions"]

    assert (row["speaker"], row["no_speech_probability"]) == ("SPEAKER_01", 0.25)
    assert row["confidence"] == pytest.approx(0.6065, abs=1e-4)


def test_hugging_face_chunk_without_end_lasts_to_end_of_video(clip):
    chunks = [
        {"timestamp": [0.0, 1.0], "text": " <i>If</i> a<b and c>d"},
        {"timestamp": [1.0, None], "text": " And then"},
    ]
    clip.with_suffix(".json").write_text(json.dumps({"text": "", "chunks": chunks}))

    assert get_cues(index_in_process(clip)) == [(0, 1, "If a<b and c>d"), (1, 2.4, "And then")]


def test_hugging_face_word_chunks_are_joined_into_words(tmp_path):
    tokens = [" Pay", " 50", ",000", " [door", " slams]"]
    chunks = [{"timestamp": [index, index + 0.5], "text": token} for index, token in enumerate(tokens)]

    transcript = read_sidecar(tmp_path / "a.json", json.dumps({"chunks": chunks}))

    assert list_cues(transcript) == [(0, 0.5, "Pay"), (1, 2.5, "50,000"), (3, 4.5, "[door slams]")]


def test_whisper_cpp_segments_are_read(tmp_path):
    document = {"result": {"language": "de"}, "transcription": [{"offsets": {"from": 500, "to": 900}, "text": " Ja"}]}

    transcript = read_sidecar(tmp_path / "a.json", json.dumps(document))

    assert (transcript.language, list_cues(transcript)) == ("de", [(0.5, 0.9, "Ja")])


def test_malformed_hugging_face_chunks_are_skipped(tmp_path):
    pairs = [(["0", "2"], "One two"), (["N/A", 3], "Three four"), ([3, 4], None)]
    chunks = [{"timestamp": timestamp, "text": text} for timestamp, text in pairs]

    assert list_cues(read_sidecar(tmp_path / "a.json", json.dumps({"chunks": chunks}))) == [(0, 2, "One two")]
