"""Measure the word error rate of `facetracks transcribe`, and its CPU time against that of faster-whisper alone.

transcription.py accuracy INDEX UTTERANCES.csv    scores a transcribed index; the CSV file has `video` and `text`
transcription.py cost INDEX [--model NAME]        transcribes a copy of an index, and runs the engine on its files
transcription.py join OUTPUT CLIP...              joins clips from beside an utterances.csv into one long recording
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import psutil
from markdown_table import print_header, print_row

_POLL_INTERVAL_SECONDS = 0.2
_SAMPLE_RATE = 16_000


def read_references(utterances_path):
    with open(utterances_path, newline="") as file:
        return {row["video"]: row["text"] for row in csv.DictReader(file)}


def print_accuracy(index_path, utterances_path):
    import jiwer
    from whisper_normalizer.english import EnglishTextNormalizer

    import facetracks

    references = read_references(utterances_path)
    rows = facetracks.Index(index_path).sql(
        """SELECT path, coalesce(string_agg(text, ' ' ORDER BY captions.start_time), '') AS text
           FROM videos LEFT JOIN captions USING (video_id) GROUP BY path"""
    )
    pairs = [(references[Path(row["path"]).name], row["text"]) for row in rows.to_pylist()]
    normalizers = {
        "Whisper's English normalizer": EnglishTextNormalizer(),
        "Lower case, no punctuation": jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()]),
    }
    print_header("Normalization", "Videos", "Word error rate", "Substitutions", "Deletions", "Insertions")
    for name, normalize in normalizers.items():
        score = jiwer.process_words(*([normalize(text) for text in texts] for texts in zip(*pairs)))
        print_row(name, len(pairs), f"{score.wer:.3f}", score.substitutions, score.deletions, score.insertions)


def decode_audio(path):
    """Return mono float32 samples. faster-whisper's own function does not work with this version of PyAV."""
    resampler = av.AudioResampler("flt", "mono", _SAMPLE_RATE)
    with av.open(path) as container:
        frames = (output for frame in container.decode(audio=0) for output in resampler.resample(frame))
        return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def join_clips(output_directory, paths):
    """Write the audio of `paths` with a black picture as one file, and an utterances.csv with all of their text."""
    samples = np.concatenate([decode_audio(path) for path in paths])
    output_directory.mkdir(parents=True, exist_ok=True)
    with av.open(output_directory / "joined.mkv", "w") as container:
        video = container.add_stream("mpeg4", 1, width=32, height=32)
        audio = container.add_stream("flac", _SAMPLE_RATE, layout="mono")
        for offset in range(0, len(samples), _SAMPLE_RATE):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
            frame = av.AudioFrame.from_ndarray(samples[None, offset : offset + _SAMPLE_RATE], "flt", "mono")
            frame.sample_rate, frame.pts = _SAMPLE_RATE, offset
            container.mux(audio.encode(frame))
        container.mux(video.encode() + audio.encode())
    references = read_references(Path(paths[0]).with_name("utterances.csv"))
    with open(output_directory / "utterances.csv", "w", newline="") as file:
        text = " ".join(references[Path(path).name] for path in paths)
        csv.writer(file).writerows([("video", "text"), ("joined.mkv", text)])


def run_engine(model_directory, paths):
    """Transcribe `paths` as a script would, with the decoding options of `transcribe` and one thread."""
    from faster_whisper import WhisperModel

    os.environ["CT2_CPU_ALLOCATOR_CACHE_MB"] = "512"  # as `transcribe` sets it, so that the engine is at its fastest
    model = WhisperModel(model_directory, "cpu", compute_type="int8", cpu_threads=1)
    for path in paths:
        segments, _ = model.transcribe(
            decode_audio(path), temperature=0, condition_on_previous_text=False, word_timestamps=True, vad_filter=True
        )
        print(path, *(segment.text for segment in segments))


def measure_cpu_seconds(*commands):
    """Run `commands` at the same time, and return the CPU time of each one's process tree.

    The tree is polled, because a job kills its workers without waiting for them.
    """
    processes = [psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) for command in commands]
    seconds_by_pid = [{} for _ in commands]
    while any(process.returncode is None for process in processes):
        time.sleep(_POLL_INTERVAL_SECONDS)
        for process, seconds in zip(processes, seconds_by_pid):
            with suppress(psutil.NoSuchProcess):
                for member in (process, *process.children(recursive=True)):
                    seconds[member.pid] = member.cpu_times().user + member.cpu_times().system
            if process.poll():
                raise subprocess.CalledProcessError(process.returncode, process.args)
    return [sum(seconds.values()) for seconds in seconds_by_pid]


def print_cost(index_path, model):
    from timing import FACETRACKS

    import facetracks
    from facetracks.transforms.transcription.model_cache import prepare_model
    from facetracks.transforms.transcription.options import DEFAULT_MODEL, TranscriptionOptions

    options = TranscriptionOptions.from_arguments(model or DEFAULT_MODEL, None, False, False)
    videos = facetracks.Index(index_path).sql("SELECT path, duration FROM videos").to_pydict()
    with tempfile.TemporaryDirectory() as directory:
        index_copy = shutil.copytree(index_path, Path(directory, "index"))
        transcribe_seconds, engine_seconds = measure_cpu_seconds(
            (FACETRACKS, "transcribe", index_copy, "--model", options.model, "--workers", 1),
            (sys.executable, __file__, "engine", prepare_model(options), *videos["path"]),
        )
    print_header("Model", "Videos", "Duration (s)", "`transcribe` (s)", "Engine (s)", "Ratio")
    figures = (f"{seconds:.1f}" for seconds in (sum(videos["duration"]), transcribe_seconds, engine_seconds))
    print_row(options.model, len(videos["path"]), *figures, f"{transcribe_seconds / engine_seconds:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=("accuracy", "cost", "engine", "join"))
    parser.add_argument("directory")
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    if arguments.mode == "accuracy":
        print_accuracy(arguments.directory, *arguments.paths)
    elif arguments.mode == "cost":
        print_cost(arguments.directory, arguments.model)
    elif arguments.mode == "join":
        join_clips(Path(arguments.directory), arguments.paths)
    else:
        run_engine(arguments.directory, arguments.paths)


if __name__ == "__main__":
    main()
