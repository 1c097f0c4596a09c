"""The times and text of the clips that an export selects."""

import json
import shutil

import numpy as np
import pytest

import facetracks
from facetracks import ExportOptions
from tests.support.commands import index_in_process
from tests.support.corpora import export_clips
from tests.support.synthetic_speech import (
    generate_syllables,
    render_talking_frames,
    synthesize_voice,
    write_speaker_video,
    write_video_with_audio,
)


@pytest.fixture(scope="module")
def video_with_pause(tmp_path_factory):
    return write_speaker_video(tmp_path_factory.mktemp("pause") / "a.mp4", 12, (0, 7), (9.5, 12))


def plan_clips(video_path, cues=(), **options):
    """Index `video_path` with (start, end, text) `cues` as subtitles, and return the clips of a dry run."""
    if cues:
        blocks = (f"00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n\n" for start, end, text in cues)
        video_path.with_suffix(".vtt").write_text(f"WEBVTT\n\n{''.join(blocks)}")
    index_in_process(video_path)
    export_options = ExportOptions("syncnet", **options)
    result = facetracks.export(f"{video_path}.index", f"{video_path}.corpus", export_options, dry_run=True)
    return result.clips.to_pylist()


@pytest.mark.parametrize(
    ("cues", "expected_labels"),
    [
        ([(0.4, 2, "- Mine.\n- Yours."), (2, 4, "Only mine")], ["only mine"]),
        ([(0.4, 2, "first"), (3.4, 5, "last")], ["first", "last"]),
        ([(0.4, 3.6, "both"), (1.5, 5, "at once")], ["both at once"]),
        ([(0.4, 3.6, "cut"), (1.5, 20, "short")], []),
        ([(index, index + 2, "abcde"[index]) for index in range(5)], ["a b c d e"]),
        ([(4, 12, "across a long silence")], []),
    ],
    ids=["speaker_change", "uncaptioned_speech", "overlap", "overlap_beyond_track", "roll_up", "long_pause"],
)
def test_label_contains_exactly_the_speech_in_the_clip(video_with_pause, tmp_path, cues, expected_labels):
    video_path = shutil.copy(video_with_pause, tmp_path / "a.mp4")

    clips = plan_clips(video_path, cues)

    assert [clip["text"] for clip in clips if not clip["reason"]] == expected_labels


def test_listener_gets_no_text_and_occlusion_splits_clip(tmp_path):
    times = np.arange(150) / 25
    speech = generate_syllables(1, (0, 6))
    speaker = "astronaut", 110, 130, 90, speech
    listener = "admiral", 340, 125, 130, lambda time: 1 + np.sin(3 * time)
    frames = list(render_talking_frames(times, speaker, listener))
    for frame in frames[70:80]:
        frame[40:220, 260:420] = 90  # occlude the listener
    video_path = write_video_with_audio(tmp_path / "a.mp4", times, frames, synthesize_voice(speech, 6))

    clips = plan_clips(video_path, [(0.5, 5.5, "hello")], speaking_only=False)

    assert [(clip["start_time"], clip["end_time"]) for clip in clips if clip["text"] is None] == [(0, 2.8), (3.2, 6)]
    assert [clip["text"] for clip in clips if clip["text"]] == ["hello"]


def test_whisper_times_start_at_audio_and_offset_applies_only_to_indexed_track(tmp_path):
    times = np.arange(175) / 25
    speech = generate_syllables(1, (2, 6))
    frames = render_talking_frames(times, ("admiral", 240, 125, 130, speech))
    late_audio = synthesize_voice(lambda time: speech(time - 0.3), 7)
    synchronized_audio = synthesize_voice(speech, 7)
    video_path = write_video_with_audio(
        tmp_path / "a.mkv", times, frames, late_audio, synchronized_audio, delay=1.5, audio_codec="flac", default=0
    )
    (tmp_path / "a.json").write_text(json.dumps({"segments": [{"start": 0.8, "end": 4.8, "text": "hello"}]}))

    clip = plan_clips(video_path)[0]
    second_track_clips = export_clips(f"{video_path}.index", tmp_path / "corpus", sound_track=2)

    assert clip["reason"] is None
    assert (clip["start_time"], clip["end_time"]) == pytest.approx((1.7, 6.3), abs=0.06)
    assert [clip["av_offset"] for clip in second_track_clips] == [0]


def test_export_cuts_in_pauses_rejects_covered_mouth_and_accounts_for_all_speech(tmp_path):
    times = np.arange(175) / 25
    speech = generate_syllables(1, (0.5, 2.5), (4.5, 6.5))
    frames = list(render_talking_frames(times, ("admiral", 240, 125, 130, speech)))
    for frame in frames[135:150]:
        frame[148:176, 218:262] = 40
    video_path = write_video_with_audio(tmp_path / "a.mp4", times, frames, synthesize_voice(speech, 7))
    words = [{"word": word, "start": start, "end": start + 1.85} for word, start in [("2", 0.5), ("covered", 4.5)]]
    segments = [word | {"text": word["word"], "words": [word | {"probability": 0.75}]} for word in words]
    (tmp_path / "a.json").write_text(json.dumps({"language": "en", "segments": segments}))
    (track,) = index_in_process(video_path)["tracks"]
    paths = f"{video_path}.index", tmp_path / "corpus"
    reports = []

    result = facetracks.export(*paths, ExportOptions("av-hubert"), level_progress=lambda *args: reports.append(args))
    filtered_result = facetracks.export(*paths, ExportOptions("av-hubert", clip_where="text = 'x'"), dry_run=True)

    clip, covered_clip = result.clips.to_pylist()
    (word,) = clip["words"]
    speech_end = np.flatnonzero(speech(np.arange(0, 3, 0.001)))[-1] / 1000
    assert clip["start_time"] + word["end_time"] == pytest.approx(speech_end, abs=0.08)
    assert clip["end_time"] == pytest.approx(speech_end + 0.3, abs=0.1)
    assert (clip["text"], clip["language"], clip["text_confidence"], clip["overlap"]) == ("two", "en", 0.75, 0)
    assert (covered_clip["status"], covered_clip["reason"]) == ("rejected", "mouth covered")
    assert len(list(tmp_path.glob("corpus/video/*/*"))) == 1
    assert sum(result.speech_seconds.values()) == pytest.approx(track["speaking_time"], abs=0.01)
    assert reports == [(1, 7)]
    assert filtered_result.rejected == {"not matched by --clip-where": 2}
