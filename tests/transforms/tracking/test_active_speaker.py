"""Active speaker detection and offset estimation on synthetic speech."""

import numpy as np
import pytest

from facetracks.models.arrays import HEIGHT
from facetracks.models.speaker.audio_features import (
    BAND_COUNT,
    FEATURE_RATE,
    SAMPLE_RATE,
    SILENCE_LOG_POWER,
    compute_log_band_energies,
)
from facetracks.models.speaker.encoders import AUDIBLE_LOGIT, Encoders
from facetracks.models.speaker.model import SpeakerModel, load_default_speaker_model
from facetracks.transforms.detection.observations import TRACKED_FACE_DTYPE
from facetracks.transforms.tables import rows
from facetracks.transforms.tracking import active_speaker
from facetracks.transforms.tracking.active_speaker import (
    SPEAKING_THRESHOLD,
    AudioFeatures,
    TrackFrames,
    detect_speakers,
)
from tests.support.commands import get_face_center, index_in_process
from tests.support.synthetic_speech import (
    AUDIO_SAMPLE_RATE,
    generate_syllables,
    render_talking_frames,
    synthesize_voice,
    write_speaker_video,
    write_video_with_audio,
)
from tests.support.tracking import FRAME_RATE, get_best_faces
from tests.support.videos import WIDTH

SILENCE = generate_syllables(0)


def write_two_person_video(path, seconds, small_face_speech, large_face_speech, audio_tracks, **options):
    """Write a video with a small face on the left and a large one on the right.

    The speech arguments and each of `audio_tracks` are functions from `generate_syllables`.
    """
    times = np.arange(FRAME_RATE * seconds) / FRAME_RATE
    people = [("astronaut", 110, 130, 80, small_face_speech), ("admiral", 340, 125, 130, large_face_speech)]
    voices = [synthesize_voice(speech, seconds) for speech in audio_tracks]
    return write_video_with_audio(path, times, render_talking_frames(times, *people), *voices, **options)


def get_small_face_is_best(tables):
    """Return, for each frame of a `write_two_person_video` video, whether the small face is the best face."""
    return np.array([get_face_center(face)[0] < WIDTH / 2 for face in get_best_faces(tables)])


@pytest.mark.parametrize("other_speech", [SILENCE, generate_syllables(2, (0, 8))], ids=["silent", "talking"])
def test_small_speaking_face_is_best_including_pauses(tmp_path, other_speech):
    speech = generate_syllables(1, (0.8, 3), (5, 7.3))
    path = write_two_person_video(tmp_path / "clip.mp4", 8, speech, other_speech, [speech])

    tables = index_in_process(path, chunk_seconds=3)

    small_track, large_track = tables["tracks"]
    max_other_seconds = 0.1 if other_speech is SILENCE else 0.5 * small_track["speaking_time"]
    assert get_small_face_is_best(tables).tolist() == [True] * 200
    assert 4 < small_track["speaking_time"] < 6.5
    assert large_track["speaking_time"] < max_other_seconds
    assert max(face["speaking"] for face in tables["faces"] if 3.8 < face["time"] < 4.2) < SPEAKING_THRESHOLD


def test_best_face_switches_once_at_speaker_change(tmp_path):
    first_speech = generate_syllables(1, (0, 5))
    second_speech = generate_syllables(2, (5, 10))
    audio_tracks = [lambda time: first_speech(time) + second_speech(time)]
    path = write_two_person_video(tmp_path / "clip.ts", 10, first_speech, second_speech, audio_tracks)

    small_face_is_best = get_small_face_is_best(index_in_process(path))

    (switch_frame,) = np.flatnonzero(np.diff(small_face_is_best))
    assert small_face_is_best[0]
    assert switch_frame == pytest.approx(125, abs=15)


def test_simultaneous_speakers_are_both_marked(tmp_path):
    first_speech = generate_syllables(1, (0, 6))
    second_speech = generate_syllables(2, (0, 6))
    audio_tracks = [lambda time: np.maximum(first_speech(time), second_speech(time))]
    path = write_two_person_video(tmp_path / "clip.mp4", 6, first_speech, second_speech, audio_tracks)

    tables = index_in_process(path)

    assert [track["speaking_time"] > 4 for track in tables["tracks"]] == [True, True]


def test_voice_over_marks_no_face_as_speaking(tmp_path):
    path = write_two_person_video(tmp_path / "clip.mp4", 6, SILENCE, SILENCE, [generate_syllables(1, (0, 6))])

    tables = index_in_process(path)

    assert max(face["speaking"] for face in tables["faces"]) < 0.3
    assert not get_small_face_is_best(tables).any()


def test_video_without_audio_has_null_speaking_and_larger_best_face(tmp_path):
    path = write_two_person_video(tmp_path / "clip.mp4", 2, generate_syllables(1, (0, 2)), SILENCE, [])

    tables = index_in_process(path)

    assert {face["speaking"] for face in tables["faces"]} == {None}
    assert {track["speaking_time"] for track in tables["tracks"]} == {None}
    assert not get_small_face_is_best(tables).any()


def test_audio_track_selection_overrides_default_track(tmp_path):
    small_speech = generate_syllables(1, (0, 5))
    large_speech = generate_syllables(2, (0, 5))
    audio_tracks = [large_speech, small_speech]
    path = write_two_person_video(tmp_path / "clip.mkv", 5, small_speech, large_speech, audio_tracks, default=1)

    default_tables = index_in_process(path)
    first_track_tables = index_in_process(path, sound_track=1)
    (missing_track_video,) = index_in_process(path.copy(tmp_path / "copy.mkv"), sound_track=3)["videos"]

    assert get_small_face_is_best(default_tables).all()
    assert not get_small_face_is_best(first_track_tables).any()
    assert "no audio track 3, only 1: aac, 48000 Hz, mono" in missing_track_video["error"]


@pytest.mark.parametrize("offset_seconds", [-0.4, -0.12, 0, 0.2, 0.4])
def test_av_offset_matches_audio_shift(tmp_path, offset_seconds):
    path = write_speaker_video(tmp_path / "clip.mp4", 6, shift=offset_seconds)

    (track,) = index_in_process(path)["tracks"]

    assert track["av_offset"] == pytest.approx(offset_seconds, abs=0.02)
    assert track["av_confidence"] > 0.9
    assert track["speaking_time"] > 5


@pytest.mark.parametrize(
    ("file_name", "video_codec", "audio_codec"), [("clip.avi", "mpeg4", "pcm_s16le"), ("clip.mpg", "mpeg2video", "mp2")]
)
def test_chunks_align_audio_in_formats_with_sparse_timestamps(tmp_path, file_name, video_codec, audio_codec):
    times = np.arange(200) / FRAME_RATE
    speech = generate_syllables(1, (0, 8))
    frames = render_talking_frames(times, ("admiral", 240, 125, 130, speech))
    path = write_video_with_audio(
        tmp_path / file_name, times, frames, synthesize_voice(speech, 8), codec=video_codec, audio_codec=audio_codec
    )

    (single_chunk_track,) = index_in_process(path)["tracks"]
    (chunked_track,) = index_in_process(path, chunk_seconds=2)["tracks"]

    assert chunked_track["speaking_time"] > 7.5
    assert chunked_track["av_offset"] == pytest.approx(single_chunk_track["av_offset"], abs=0.01)
    assert abs(single_chunk_track["av_offset"]) < 0.05


def create_track(frame_count, height=100, lip_motion=0.01, frame_rate=FRAME_RATE):
    faces = np.zeros(frame_count, TRACKED_FACE_DTYPE)
    faces["face"][:, HEIGHT] = height
    faces["lip_motion"] = lip_motion
    return TrackFrames((1 + np.arange(frame_count) / frame_rate).round(6), faces)


def create_audio(seconds, speech):
    log_energies = compute_log_band_energies(synthesize_voice(speech, seconds)[:: AUDIO_SAMPLE_RATE // SAMPLE_RATE])
    return AudioFeatures(np.arange(len(log_energies)) / FEATURE_RATE, log_energies)


@pytest.mark.parametrize(("frame_count", "max_probability"), [(1, SPEAKING_THRESHOLD), (2, 1)])
def test_detect_speakers_accepts_very_short_track(frame_count, max_probability):
    audio = create_audio(4, generate_syllables(1, (0, 2)))

    (speech,) = detect_speakers([create_track(frame_count)], audio, load_default_speaker_model())

    assert len(speech.probabilities) == frame_count
    assert 0 <= speech.probabilities.max() < max_probability


@pytest.mark.parametrize(
    ("tracks", "turns", "expected_count"),
    [
        ([create_track(50)], [(0, 4)], 1),
        ([create_track(50)], [], 0),
        ([create_track(50, height=15)], [(0, 4)], 0),
        ([create_track(50, lip_motion=0)], [(0, 4)], 0),
        ([create_track(50)] * 20, [(0, 4)], 8),
    ],
    ids=["speech", "silence", "small face", "motionless lips", "crowd"],
)
def test_mouth_encoder_runs_only_for_possible_speakers(monkeypatch, tracks, turns, expected_count):
    calls = []
    encode_mouth = Encoders.encode_mouth
    monkeypatch.setattr(Encoders, "encode_mouth", lambda *arguments: calls.append(1) or encode_mouth(*arguments))

    detect_speakers(tracks, create_audio(4, generate_syllables(1, *turns)), load_default_speaker_model())

    assert len(calls) == expected_count


def test_resample_interpolates_features_and_fills_gaps_with_silence():
    audio = AudioFeatures(np.array([0, 0.02, 1.0]), np.outer([1, 2, 3], np.ones(BAND_COUNT)))

    log_energies = audio.resample(np.array([-0.5, 0.01, 0.5, 1.0]))

    assert log_energies[:, 0] == pytest.approx([SILENCE_LOG_POWER, 1.5, SILENCE_LOG_POWER, 3])


def test_audio_is_silent_only_far_below_nearby_level():
    levels = np.repeat(np.float32([0, -2, -3, -3, -3, -3]), FEATURE_RATE)  # log10 power, for one second each

    outputs = load_default_speaker_model().encoders.encode_audio(np.tile(levels[:, None], BAND_COUNT))

    is_audible = outputs[FEATURE_RATE // 2 :: FEATURE_RATE, AUDIBLE_LOGIT] > 0
    assert is_audible.tolist() == [True, True, False, False, True, True]


@pytest.mark.parametrize("frame_rate", [30, 50])
def test_detect_speakers_scores_last_frame_between_two_steps(frame_rate):
    audio = create_audio(4, generate_syllables(1, (0, 4)))
    tracks = [create_track(frame_count, frame_rate=frame_rate) for frame_count in range(10, 22)]

    results = [detect_speakers([track], audio, load_default_speaker_model())[0] for track in tracks]

    assert all(speech.probabilities.all() for speech in results)


def test_detect_speakers_is_independent_of_segment_boundary(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        rows, "detect_speakers", lambda *arguments: calls.append(arguments) or detect_speakers(*arguments)
    )
    index_in_process(write_speaker_video(tmp_path / "clip.mp4", 6))
    (((track,), audio, model),) = calls
    # The second track ends 0.2 s after the boundary, which alone is too short to count as speech.
    tracks = [track, TrackFrames(track.times[:80], track.faces[:80])]
    monkeypatch.setattr(SpeakerModel, "estimate_offset", lambda _, ratio_sums: (0, ratio_sums.max()))
    expected_results = detect_speakers(tracks, audio, model)
    monkeypatch.setattr(active_speaker, "_SEGMENT_SECONDS", 5)

    results = detect_speakers(tracks, audio, model)

    assert expected_results[1].probabilities[-5:].min() > SPEAKING_THRESHOLD
    for speech, expected in zip(results, expected_results):
        assert speech.probabilities == pytest.approx(expected.probabilities, abs=0.01)
        assert speech.offset_confidence == pytest.approx(expected.offset_confidence, rel=0.01)  # no step counts twice
