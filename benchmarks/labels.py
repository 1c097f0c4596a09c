"""Check that the labels of an exported corpus match its audio and faces. It needs `pip install transformers`."""

import argparse
import csv
import wave
from collections import defaultdict
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
from markdown_table import print_header, print_row

import facetracks
from facetracks import ExportOptions
from facetracks.models.imaging.geometry import compute_iou
from facetracks.transforms.export.transcripts import select_units

MIN_IOU = 0.3
# wav2vec2 emits a word's first letter after its onset, and its last letter before its end.
MIN_LEAD_SECONDS = 0.0
MIN_TRAIL_SECONDS = 0.02
MAX_NEIGHBOR_SECONDS = 0.05  # of an adjacent word, which is about one letter


def read_source_samples(path):
    with av.open(path) as container:
        resampler = av.AudioResampler("s16", "mono", 16_000)
        frames = (output for frame in container.decode(audio=0) for output in resampler.resample(frame))
        return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def read_clip_samples(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def match_labeled_faces(index, label_path):
    """Return the rows of `faces` that match a face with a labeled role, with `is_speaker` and their track's size."""
    labels = defaultdict(list)
    for row in csv.DictReader(label_path.read_text().splitlines()):
        if row["is_speaker"]:
            labels[row["video"], int(row["frame"])].append(row)
    faces = index.sql(
        "SELECT video_id, track_id, frame, time, path, x / width AS x, y / videos.height AS y, w / width AS w, "
        "h / videos.height AS h, tracks.height, tracks.yaw "
        "FROM faces JOIN tracks USING (video_id, track_id) JOIN videos USING (video_id)"
    )
    matches = []
    for face in faces.to_pylist():
        for label in labels.get((Path(face["path"]).name, face["frame"]), ()):
            boxes = (np.array([[row[name] for name in "xywh"]], np.float32) for row in (face, label))
            if compute_iou(*boxes).item() > MIN_IOU:
                matches.append(face | {"is_speaker": label["is_speaker"] == "1"})
    return matches


def is_exported(face, clips):
    key = face["video_id"], face["track_id"]
    return any(
        (clip["video_id"], clip["track_id"]) == key and clip["start_frame"] <= face["frame"] < clip["end_frame"]
        for clip in clips
    )


def is_eligible(track):
    return track["height"] >= ExportOptions.min_height and abs(track["yaw"]) <= ExportOptions.max_yaw


def measure_coverage(index, clips):
    """Return for each frame in which an eligible face speaks, according to the index, whether it is exported."""
    faces = index.sql(
        "SELECT video_id, track_id, frame, height, tracks.yaw FROM faces JOIN tracks USING (video_id, track_id) "
        "WHERE speaking > 0.5"
    )
    return [is_exported(face, clips) for face in faces.to_pylist() if is_eligible(face)]


def align_edge_words(index, clip, log_probabilities, recognizer):
    """Return the word before `clip`, its first, its last and the next, as (text, start, end) in the source's audio."""
    units = select_units(index.reader.read_video_table("captions", clip["video_id"]), None, None)
    words = [(word, unit.start) for unit in units for word in unit.text.split()]
    label = clip["text"].split()
    occurrences = [first for first in range(len(words)) if [text for text, _ in words[first:][: len(label)]] == label]
    first = min(occurrences, key=lambda first: abs(words[first][1] - clip["start_time"]))
    aligned_words = recognizer.align_words(log_probabilities, [text for text, _ in words])
    padded_words = [("", -np.inf, -np.inf), *aligned_words, ("", np.inf, np.inf)]
    return [padded_words[first + offset] for offset in (0, 1, len(label), len(label) + 1)]


def check_edge_words(index, clip, clip_samples, log_probabilities, recognizer):
    """Return, for the first and the last word: (it is inside, heard in the clip, heard in the source, alone)."""
    start_time, end_time = (clip[name] + clip["av_offset"] for name in ("start_time", "end_time"))
    source_words = recognizer.decode_words(log_probabilities)
    clip_words = [text for text, _, _ in recognizer.decode_words(recognizer.compute_log_probabilities(clip_samples))]
    previous, first, last, following = align_edge_words(index, clip, log_probabilities, recognizer)
    edges = (first, clip_words[:2], previous[2] - start_time), (last, clip_words[-2:], end_time - following[1])
    results = []
    for (text, start, end), heard_words, neighbor_seconds in edges:
        is_inside = start - start_time >= MIN_LEAD_SECONDS - 1e-6 and end_time - end >= MIN_TRAIL_SECONDS - 1e-6
        is_in_source = any(word[0] == text and word[1] < end and start < word[2] for word in source_words)
        results.append((is_inside, text in heard_words, is_in_source, neighbor_seconds <= MAX_NEIGHBOR_SECONDS))
    return results


def print_fraction(name, values):
    print_row(name, f"{np.sum(values)} of {len(values)}", f"{np.mean(values):.1%}")


def main():
    from recognizer import Recognizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="a transcribed index of the dialogues")
    parser.add_argument("corpus", type=Path, help="its export")
    parser.add_argument("labels", type=Path, help="faces.csv of the dialogues")
    parser.add_argument("--cache", default="build/labels", help="for wav2vec2's outputs")
    arguments = parser.parse_args()

    index = facetracks.Index(arguments.index)
    clips = [row for row in pq.read_table(arguments.corpus / "clips").to_pylist() if row["clip_id"] and row["text"]]
    faces = match_labeled_faces(index, arguments.labels)
    print_header("Measure", "Count", "Fraction")
    print_fraction("Exported faces that are listeners", [not f["is_speaker"] for f in faces if is_exported(f, clips)])
    print_fraction("Frames of eligible visible speech that are exported with text", measure_coverage(index, clips))

    recognizer = Recognizer(arguments.cache)
    paths = index.table("videos")["path"].to_pylist()
    outputs = {path: recognizer.compute_log_probabilities(read_source_samples(path)) for path in paths}
    words = {path: recognizer.decode_words(output) for path, output in outputs.items()}
    speakers = [face for face in faces if face["is_speaker"] and is_eligible(face)]
    speakers = [face for face in speakers if any(start <= face["time"] < end for _, start, end in words[face["path"]])]
    print_fraction(
        "Eligible labeled speakers during a word that are exported", [is_exported(f, clips) for f in speakers]
    )

    edges = [
        check_edge_words(
            index, clip, read_clip_samples(arguments.corpus / clip["sound_file"]), outputs[clip["path"]], recognizer
        )
        for clip in clips
    ]
    is_inside, is_heard, is_in_source, is_alone = np.transpose(edges, (2, 0, 1))
    print_fraction("Both edge words are inside the clip, by forced alignment", is_inside.all(axis=1))
    print_fraction("Both adjacent words are outside the clip", is_alone.all(axis=1))
    print_fraction("Both edge words are recognized exactly in the clip", is_heard.all(axis=1))
    print_fraction("Both are recognized exactly in the uncut source", is_in_source.all(axis=1))
    print_fraction("Of those clips, both are recognized in the clip", is_heard[is_in_source.all(axis=1)].all(axis=1))
    is_whole = np.where(is_in_source, is_heard, is_heard | is_inside)
    print_fraction("Each is recognized in the clip, or else in neither and is inside", is_whole.all(axis=1))


if __name__ == "__main__":
    main()
