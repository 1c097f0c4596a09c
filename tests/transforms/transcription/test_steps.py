import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import facetracks
from facetracks import Settings
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.export import transcripts as export_transcripts
from facetracks.transforms.tables.commit_log import CommitLog
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.reader import IndexReader
from facetracks.transforms.transcription import planning, steps
from facetracks.transforms.transcription.commit import commit_transcripts
from tests.support.audio_tracks import Track, write_tracks
from tests.support.commands import read_tables, run_steps
from tests.support.corpora import SRT_TEXT
from tests.support.text_to_speech import synthesize_sentences
from tests.support.transcription import StubRecognizer, plan_chunks, transcribe_chunks, transcribe_in_process

SETTINGS = Settings(chunk_seconds=3)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Twelve seconds of MPEG-TS, with speech from 1 s and from 5.8 s in both of its audio tracks."""
    speech = synthesize_sentences(12, {1: "Good morning to you.", 5.8: "This is the news."})
    path = tmp_path_factory.mktemp("recording") / "a.ts"
    return write_tracks(path, Track([speech], "mp2", language="eng"), Track([speech], "mp2"), start=100).read_bytes()


@pytest.fixture(autouse=True)
def recognizer(recording, tmp_path, monkeypatch):
    """The working directory has the recording `a.ts`, indexed in `index`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ts").write_bytes(recording)
    index_video()
    stub = StubRecognizer()
    monkeypatch.setattr(steps, "_load_recognizer", lambda *_: stub)
    return stub


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(planning, "MAX_CHUNK_SECONDS", 6)
    monkeypatch.setattr(planning, "_SEARCH_RADIUS_SECONDS", 1)


def index_video(name="a.ts", settings=SETTINGS):
    run_steps(os.path.abspath(name), "index", settings)


def read_transcript_rows():
    return [row for row in read_tables("index")["captions"] if row["source"] == "whisper"]


def test_chunks_end_in_a_pause_and_rows_are_on_the_video_clock(short_chunks, recognizer):
    first_chunk, second_chunk = plan_chunks("index")
    _, boundary = first_chunk.interval

    transcribe_in_process("index")

    assert 5 < boundary < 5.8
    assert second_chunk.interval == (boundary, 12)
    assert [row["start_time"] for row in read_transcript_rows()] == [0.25, pytest.approx(boundary + 0.25)]
    waveform = second_chunk.audio.read_waveform(*second_chunk.interval)
    assert boundary + np.argmax(abs(waveform) > 0.02) / SAMPLE_RATE == pytest.approx(5.82, abs=0.04)


def test_read_waveform_follows_a_timestamp_discontinuity(recording, tmp_path):
    other_speech = synthesize_sentences(12, {3: "Good evening."})
    second_part = write_tracks(tmp_path / "b.ts", *[Track([other_speech], "mp2")] * 2, start=100).read_bytes()
    (tmp_path / "a.ts").write_bytes(recording + second_part)
    index_video()
    (chunk,) = plan_chunks("index")

    waveform = chunk.audio.read_waveform(*chunk.interval)

    is_loud = abs(waveform[: 24 * SAMPLE_RATE]).reshape(24, -1).max(axis=1) > 0.02
    assert {1, 6, 15} <= set(np.flatnonzero(is_loud)) <= {1, 2, 5, 6, 7, 15, 16}


def test_interrupted_job_resumes_from_checkpoints(short_chunks, recognizer, tmp_path):
    transcribe_chunks("index", plan_chunks("index")[:1])
    assert read_transcript_rows() == []

    transcribe_in_process("index")

    assert len(recognizer.calls) == len(read_transcript_rows()) == 2
    assert not list(tmp_path.glob("index/_work/*/transcript-*"))


def test_interrupted_commit_is_visible_whole(monkeypatch):
    def fail_write(*_):
        raise InterruptedError

    monkeypatch.setattr(CommitLog, "_replace_files", fail_write)
    with pytest.raises(InterruptedError):
        transcribe_in_process("index")

    assert facetracks.Index("index").sql("SELECT text FROM captions").to_pylist() == [{"text": "hello"}]
    assert plan_chunks("index") == []


def test_transcript_survives_a_move_new_captions_and_reindexing(tmp_path):
    transcribe_in_process("index")
    expected_rows = read_transcript_rows()

    shutil.move("a.ts", "b.ts")
    index_video("b.ts")
    (tmp_path / "b.srt").write_text(SRT_TEXT)
    index_video("b.ts")
    index_video("b.ts", Settings(min_face=0.2))

    (video,) = read_tables("index")["videos"]
    assert video["path"].endswith("b.ts") and "0.2" in video["settings"]
    assert read_transcript_rows() == expected_rows
    assert plan_chunks("index", force=True) == []
    captions = IndexReader("index").read_video_table("captions", video["video_id"])
    assert export_transcripts._select_source(captions, None, "deu") == "whisper"
    assert export_transcripts._select_source(captions, "srt", "eng") == "b.srt"


def test_indexing_another_audio_track_discards_the_transcript():
    transcribe_in_process("index")

    index_video(settings=Settings(sound_track=3 - read_tables("index")["videos"][0]["sound_track"]))

    assert read_transcript_rows() == []
    assert plan_chunks("index")


def test_grown_file_keeps_the_transcript_until_it_is_transcribed_again(recording, tmp_path):
    transcribe_in_process("index")
    (tmp_path / "a.ts").write_bytes(recording * 2)

    index_video()

    assert len(read_transcript_rows()) == 1
    assert transcribe_in_process("index")
    assert len(read_transcript_rows()) == 1


def test_remove_deletes_the_transcript_and_a_running_job_does_not_restore_it(tmp_path):
    transcribe_in_process("index")
    results = transcribe_chunks("index", plan_chunks("index", language="de", force=True))

    facetracks.remove("index", "a.ts")

    assert commit_transcripts(IndexDirectory("index"), results) == []
    assert not list(tmp_path.glob("index/*/*.parquet"))


@pytest.mark.parametrize(
    ("caption_name", "is_skipped"), [("a.srt", True), ("a.forced.srt", False), ("a.fr.srt", False)]
)
def test_video_with_captions_in_same_language_is_skipped_unless_forced(caption_name, is_skipped, tmp_path):
    (tmp_path / caption_name).write_text(SRT_TEXT)
    index_video()

    assert (plan_chunks("index") == []) == is_skipped
    assert plan_chunks("index", force=True)


def test_visible_speech_only_selects_speech_during_which_a_face_speaks(recognizer, tmp_path):
    (faces_path,) = tmp_path.glob("index/faces/*.parquet")
    video_id = read_tables("index")["videos"][0]["video_id"]
    faces = [{"video_id": video_id, "time": time, "speaking": time / 7} for time in (1.2, 1.24, 6.2, 6.24)]
    pq.write_table(pa.Table.from_pylist(faces, facetracks.SCHEMAS["faces"]), faces_path)

    transcribe_in_process("index", visible_speech_only=True)
    transcribe_in_process("index")

    visible_ranges, all_ranges = recognizer.calls
    assert len(all_ranges) == 2
    assert visible_ranges == all_ranges[1:]
