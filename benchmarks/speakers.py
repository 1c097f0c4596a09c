"""Measure active speaker detection and the estimate of the audio-video offset.

Each clip is tracked once, and its tables are then built with several versions of its audio: unchanged, with noise,
shifted, and mixed with another clip's. Only the validation speakers of the monologue directory are used.
"""

import argparse
import itertools
import time
from pathlib import Path

import av
import numpy as np
from markdown_table import print_header, print_row
from scipy.ndimage import find_objects, label
from sklearn.metrics import roc_auc_score

from facetracks.models.speaker.audio_features import FEATURE_RATE, SAMPLE_RATE
from facetracks.models.training.speaker.clips import INT16_SCALE, compute_clip_energies, detect_audible_features
from facetracks.models.training.speaker.noise import normalize_rms
from facetracks.pipelines.speaker_clips import list_monologues, match_label, read_face_labels, read_tracked_clip
from facetracks.transforms.tables.rows import build_partition, mark_best_faces
from facetracks.transforms.tracking.active_speaker import SPEAKING_THRESHOLD, AudioFeatures

SNR_DECIBELS = 5
BABBLE_VOICE_COUNT = 6
SHIFTS_SECONDS = (-0.4, -0.21, -0.09, 0.07, 0.19, 0.4)
OFFSET_TOLERANCE_SECONDS = 0.02
MIN_PAUSE_SECONDS = 0.5
PAUSE_RESPONSE_SECONDS = 0.2
PAIR_FRAME_RATE = 25
# The edges of the ranges in the tables.
YAW_EDGES = (0, 15, 30, 45, 60, 91)
HEIGHT_EDGES = (0, 50, 70, 100, 150, 1000)
PROBABILITY_EDGES = (0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 1.01)


def build_tables(clip, samples=None):
    """Return the columns of `faces` and of `tracks` for `clip`, with `samples` in place of its audio."""
    log_energies = compute_clip_energies(np.float32(clip.samples if samples is None else samples) / INT16_SCALE)
    audio = AudioFeatures(np.arange(len(log_energies)) / FEATURE_RATE, log_energies.astype(np.float16))
    intervals = np.column_stack([clip.times, clip.times + np.median(np.diff(clip.times))])
    partition = mark_best_faces(build_partition("", 0, 0, intervals, clip.starts_shot, clip.faces, audio))
    tables = partition["faces"], partition["tracks"]
    return [{name: np.array(table[name]) for name in table.column_names} for table in tables]


def read_music(paths):
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    blocks = []
    for path in paths:
        with av.open(str(path)) as container:
            blocks += [
                block.to_ndarray()[0] for frame in container.decode(audio=0) for block in resampler.resample(frame)
            ]
    return np.concatenate(blocks)


def take_excerpt(samples, sample_count, rng):
    return normalize_rms(samples.take(rng.integers(len(samples)) + np.arange(sample_count), mode="wrap"))


def add_background(clip, source, excerpt_count, rng):
    """Return the samples of `clip` plus the sum of `excerpt_count` excerpts of `source`, at `SNR_DECIBELS`."""
    background = normalize_rms(sum(take_excerpt(source, len(clip.samples), rng) for _ in range(excerpt_count)))
    return clip.samples + background * clip.samples.std() * 10 ** (-SNR_DECIBELS / 20)


def collect_labeled_faces(clips, labels, tables):
    """Return columns of the faces with an `is_speaker` label, and whether the speaker is best in each group shot."""
    faces = []
    speaker_is_best = []
    for name, clip in clips.items():
        columns = tables[name][0]
        for frame in sorted({row["frame"] for row in labels[name]}):
            scored_labels = [row for row in labels[name] if row["frame"] == frame and row["ignore"] != "1"]
            matches = [(row["is_speaker"] == "1", match_label(clip, row)) for row in scored_labels if row["is_speaker"]]
            for is_speaker, row in matches:
                if row is not None:
                    faces.append((is_speaker, columns["speaking"][row], abs(columns["yaw"][row]), columns["h"][row]))
            speaker_rows = [row for is_speaker, row in matches if is_speaker]
            if speaker_rows and len(scored_labels) > 1:
                speaker_is_best.append(any(row is not None and columns["is_best"][row] for row in speaker_rows))
    is_speaker, speaking, yaw, height = np.array(faces).T
    return is_speaker.astype(bool), speaking, yaw, height, np.array(speaker_is_best)


def print_ranges(name, values, edges, column_name, flags):
    print_header(name, "Faces", column_name)
    for low, high in itertools.pairwise(edges):
        if (is_inside := (values >= low) & (values < high)).any():
            print_row(f"{low} to {high}", is_inside.sum(), f"{flags[is_inside].mean():.2f}")


def report_dialogues(clips, labels, backgrounds, rng):
    print_header("Audio", "AUC", "Recall at 5% false", "Best face", "Speaker marked", "Listener marked")
    for condition, background in backgrounds.items():
        tables = {
            name: build_tables(clip, background and add_background(clip, *background, rng))
            for name, clip in clips.items()
        }
        is_speaker, speaking, *_, speaker_is_best = result = collect_labeled_faces(clips, labels, tables)
        rates = [
            roc_auc_score(is_speaker, speaking),
            np.mean(speaking[is_speaker] > np.quantile(speaking[~is_speaker], 0.95)),
            speaker_is_best.mean(),
            np.mean(speaking[is_speaker] > SPEAKING_THRESHOLD),
            np.mean(speaking[~is_speaker] > SPEAKING_THRESHOLD),
        ]
        print_row(condition, *(f"{rate:.3f}" for rate in rates))
        if background is None:
            clean_result = result
    is_speaker, speaking, yaw, height, _ = clean_result
    is_marked = speaking[is_speaker] > SPEAKING_THRESHOLD
    print_ranges("Yaw", yaw[is_speaker], YAW_EDGES, "Speaker marked", is_marked)
    print_ranges("Height", height[is_speaker], HEIGHT_EDGES, "Speaker marked", is_marked)
    print_ranges("`speaking`", speaking, PROBABILITY_EDGES, "Labeled as the speaker", is_speaker)


def report_monologues(clips, backgrounds, rng):
    print_header("Audio", "Frames marked")
    for condition, background in backgrounds.items():
        tables = [build_tables(clip, background and add_background(clip, *background, rng)) for clip in clips]
        speaking = np.concatenate([faces["speaking"][faces["is_best"]] for faces, _ in tables])
        print_row(condition, f"{np.mean(speaking > SPEAKING_THRESHOLD):.3f}")


def find_pauses(clip):
    """Return the start and end times of the silences of at least `MIN_PAUSE_SECONDS` between two sounds."""
    is_audible = detect_audible_features(clip.samples)
    runs = [run for (run,) in find_objects(label(is_audible == 0)[0]) if 0 < run.start < run.stop < len(is_audible)]
    pauses = [(run.start / FEATURE_RATE, run.stop / FEATURE_RATE) for run in runs]
    return [(start, end) for start, end in pauses if end - start >= MIN_PAUSE_SECONDS]


def report_pauses(clips):
    """A pause counts if a face that speaks in the second before it is visible throughout."""
    is_low = []
    stays_best = []
    for clip in clips:
        faces, tracks = build_tables(clip)
        for track_id, offset_seconds in zip(tracks["track_id"], np.nan_to_num(tracks["av_offset"])):
            rows = faces["track_id"] == track_id
            times, speaking, is_best = (
                faces["time"][rows] + offset_seconds,
                faces["speaking"][rows],
                faces["is_best"][rows],
            )
            for start, end in find_pauses(clip):
                is_before = (times > start - 1) & (times < start)
                if times[-1] > end and (speaking[is_before] > SPEAKING_THRESHOLD).any():
                    is_inside = (times > start + PAUSE_RESPONSE_SECONDS) & (times < end - PAUSE_RESPONSE_SECONDS)
                    is_low.append((speaking[is_inside] < SPEAKING_THRESHOLD).all())
                    stays_best.append(is_best[(times > start) & (times < end)].all())
    print_header("Silent pauses", "`speaking` is below 0.5", "`is_best` holds")
    print_row(len(is_low), sum(is_low), sum(stays_best))


def show_together(first, second):
    """Return a clip of one shot with the best faces of two monologues as tracks 0 and 1, and the first one's audio."""
    times = np.arange(0, min(first.times[-1], second.times[-1]), 1 / PAIR_FRAME_RATE)
    tracks = []
    for track_id, clip in enumerate((first, second)):
        faces = np.sort(clip.faces[build_tables(clip)[0]["is_best"]], order="frame")
        faces = faces[np.rint(np.interp(times, clip.times[faces["frame"]], np.arange(len(faces)))).astype(int)]
        faces["frame"] = np.arange(len(times))
        faces["track"] = track_id
        tracks.append(faces)
    return first._replace(faces=np.concatenate(tracks), times=times, starts_shot=times == 0)


def report_pairs(clips):
    rates = {"The first person's": [], "Both, equally loud": []}
    for first, second in zip(clips, clips[1:] + clips[:1]):
        pair = show_together(first, second)
        mixture = first.samples + first.samples.std() * np.resize(normalize_rms(second.samples), len(first.samples))
        for values, samples in zip(rates.values(), (first.samples, mixture)):
            faces, _ = build_tables(pair, samples)
            is_marked = (faces["speaking"] > SPEAKING_THRESHOLD).reshape(2, -1)
            first_is_best = faces["is_best"][faces["track_id"] == 0].mean()
            values.append([*is_marked.mean(axis=1), is_marked.all(axis=0).mean(), first_is_best])
    print_header("Audio", "First marked", "Second marked", "Both marked", "First is best")
    for condition, values in rates.items():
        print_row(condition, *(f"{rate:.3f}" for rate in np.mean(values, axis=0)))


def report_voice_over(clips, labels, voices, rng):
    """Show only the labeled listeners of each clip, under a monologue's audio."""
    speaking = []
    speaking_times = []
    for name, clip in clips.items():
        rows = [match_label(clip, row) for row in labels[name] if row["is_speaker"] == "0"]
        is_listener = np.isin(clip.faces["track"], clip.faces["track"][[row for row in rows if row is not None]])
        if is_listener.any():
            samples = clip.samples.std() * take_excerpt(voices, len(clip.samples), rng)
            faces, tracks = build_tables(clip._replace(faces=clip.faces[is_listener]), samples)
            speaking += faces["speaking"].tolist()
            speaking_times += tracks["speaking_time"].tolist()
    print_header("Listeners under a voice-over", "With any `speaking_time`", "Frames marked")
    marked_fraction = np.mean(np.array(speaking) > SPEAKING_THRESHOLD)
    print_row(len(speaking_times), np.count_nonzero(speaking_times), f"{marked_fraction:.4f}")


def report_offsets(name, clips):
    """Compare each shift with the change in `av_offset` of the clip's track with the most speech."""
    errors = []
    confidences = []
    for clip in clips:
        _, tracks = build_tables(clip)
        index = tracks["speaking_time"].argmax()
        if np.isnan(tracks["av_offset"][index]):
            continue
        for shift_seconds in SHIFTS_SECONDS:
            shifted_samples = np.pad(clip.samples, SAMPLE_RATE)[round((1 - shift_seconds) * SAMPLE_RATE) :]
            _, shifted_tracks = build_tables(clip, shifted_samples[: len(clip.samples)])
            errors.append(abs(shifted_tracks["av_offset"][index] - tracks["av_offset"][index] - shift_seconds))
            confidences.append(shifted_tracks["av_confidence"][index])
    is_correct = np.array(errors) <= OFFSET_TOLERANCE_SECONDS
    is_confident = np.array(confidences) >= 0.9
    print_row(
        name, len(errors), f"{is_correct.mean():.3f}", is_confident.sum(), f"{is_correct[is_confident].mean():.3f}"
    )


def report_cost(clips):
    start_seconds = time.process_time()
    face_count = sum(len(build_tables(clip)[0]["frame"]) for clip in clips)
    print_header("CPU per face and frame, with the audio features and the other columns")
    print_row(f"{1000 * (time.process_time() - start_seconds) / face_count:.3f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a directory in which the tracked clips are cached")
    parser.add_argument("--dialogues", type=Path, required=True, help="a directory of clips with faces.csv")
    parser.add_argument("--monologues", type=Path, required=True, help="the directory that training was given")
    parser.add_argument("--music", type=Path, nargs="+", required=True, help="audio files")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)

    def read_clips(paths):
        clips = {path.name: read_tracked_clip(path, arguments.output) for path in paths}
        return {name: clip for name, clip in clips.items() if len(clip.faces)}

    labels = read_face_labels(arguments.dialogues)
    dialogues = read_clips(sorted(arguments.dialogues.glob("*.mp4")))
    monologues = list(read_clips(list_monologues(arguments.monologues)[1]).values())
    voices = np.concatenate([normalize_rms(clip.samples) for clip in monologues])
    backgrounds = {"Original": None, "Babble": (voices, BABBLE_VOICE_COUNT), "Music": (read_music(arguments.music), 1)}
    rng = np.random.default_rng(0)

    report_dialogues(dialogues, labels, backgrounds, rng)
    report_monologues(monologues, backgrounds, rng)
    report_pauses([*monologues, *dialogues.values()])
    report_pairs(monologues)
    report_voice_over(dialogues, labels, voices, rng)
    print_header("Clips", "Shifts", "Within 20 ms", "`av_confidence` of 0.9 or more", "Of those, within 20 ms")
    report_offsets("Monologues", monologues)
    report_offsets("Dialogues", dialogues.values())
    report_cost(dialogues.values())


if __name__ == "__main__":
    main()
