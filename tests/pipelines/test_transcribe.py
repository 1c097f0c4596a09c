import numpy as np
import pytest

import facetracks
from tests.support.audio_tracks import Track, write_tracks
from tests.support.commands import read_tables, run_command, run_steps
from tests.support.synthetic_speech import AUDIO_SAMPLE_RATE
from tests.support.text_to_speech import TEST_MODEL, synthesize_sentences


def synthesize_music(seconds):
    time = np.arange(seconds * AUDIO_SAMPLE_RATE) / AUDIO_SAMPLE_RATE
    root_frequency = 220 * 2 ** (time * 3 // 1 * 7 % 12 / 12)
    chord = sum(np.sin(2 * np.pi * root_frequency * ratio * time) for ratio in (1, 1.26, 1.5, 2))
    return 0.1 * chord * np.exp(-3 * (time * 3 % 1))


def test_transcribe_writes_timed_words_for_speech_only_and_reports_failures(tmp_path):
    speech = synthesize_sentences(14, {2: "Good morning, and welcome.", 10: "Thank you very much."})
    tracks = {"speech.ts": speech, "music.ts": synthesize_music(6), "deleted.ts": speech[:AUDIO_SAMPLE_RATE]}
    index_path = tmp_path / "index"
    for name, samples in tracks.items():
        run_steps(write_tracks(tmp_path / name, Track([samples], "mp2"), start=7), index_path, facetracks.Settings())
    (tmp_path / "deleted.ts").unlink()

    result = run_command("transcribe", index_path, "--model", TEST_MODEL, "--workers", 1)

    assert result.returncode == 1
    assert result.stdout.startswith("2 videos transcribed"), result.stderr
    assert f"failed: {tmp_path}/deleted.ts: the file was moved or deleted" in result.stderr
    rows = read_tables(index_path)["captions"]
    assert {(row["source"], row["language"]) for row in rows} == {("whisper", "en")}
    assert len({row["video_id"] for row in rows}) == 1
    assert all(0.2 < row["confidence"] <= 1 for row in rows)
    start_times = {word["text"].lower().strip(".,!"): word["start_time"] for row in rows for word in row["words"]}
    assert (start_times["morning"], start_times["you"]) == pytest.approx((2.3, 10.4), abs=0.25)

    rerun = facetracks.transcribe(index_path, model=TEST_MODEL, dry_run=True)
    assert (len(rerun.video_ids), rerun.skipped) == (1, {"already transcribed": 2})
