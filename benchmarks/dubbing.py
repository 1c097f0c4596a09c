"""Measure how much video `export` selects with its own audio, and with the audio of the next clip in its place."""

import argparse
from pathlib import Path

import av
import numpy as np
from markdown_table import print_header, print_row

import facetracks
from facetracks.pipelines.speaker_clips import list_monologues

SAMPLE_RATE = 16_000


def read_samples(path):
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    with av.open(str(path)) as container:
        blocks = [block for frame in container.decode(audio=0) for block in resampler.resample(frame)]
    return np.concatenate([block.to_ndarray()[0] for block in blocks])


def write_dubbed_video(output_path, video_path, audio_path):
    """Copy the video stream of `video_path`, and add the audio of `audio_path`, repeated to the same duration."""
    with av.open(str(video_path)) as source, av.open(str(output_path), "w") as output:
        video_stream = output.add_stream_from_template(source.streams.video[0])
        audio_stream = output.add_stream("pcm_s16le", SAMPLE_RATE, layout="mono")
        samples = np.resize(read_samples(audio_path), source.duration * SAMPLE_RATE // av.time_base)
        for start in range(0, len(samples), SAMPLE_RATE):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + SAMPLE_RATE], "s16", "mono")
            frame.sample_rate = SAMPLE_RATE
            frame.pts = start
            output.mux(audio_stream.encode(frame))
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = video_stream
                output.mux(packet)


def measure_exported_fraction(paths, index_directory):
    """Return the duration of `paths` in seconds, and the fraction of it that a default export contains."""
    facetracks.index(paths, index_directory)
    seconds = facetracks.Index(index_directory).sql("SELECT sum(duration) FROM videos")[0][0].as_py()
    options = facetracks.ExportOptions("auto-avsr")
    result = facetracks.export(index_directory, index_directory.with_suffix(".corpus"), options, dry_run=True)
    return seconds, sum(result.seconds.values()) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a directory for the videos and the indexes")
    parser.add_argument("--dialogues", type=Path, required=True, help="a directory of clips")
    parser.add_argument("--monologues", type=Path, required=True, help="the directory that training was given")
    arguments = parser.parse_args()

    print_header("Clips", "Seconds", "Exported with their own audio", "Exported when dubbed")
    clip_sets = {
        "monologues": list_monologues(arguments.monologues)[1],
        "dialogues": sorted(arguments.dialogues.glob("*.mp4")),
    }
    for name, paths in clip_sets.items():
        video_directory = arguments.output / name
        video_directory.mkdir(parents=True, exist_ok=True)
        for video_path, audio_path in zip(paths, paths[1:] + paths[:1]):
            write_dubbed_video(video_directory / f"{video_path.stem}.mkv", video_path, audio_path)
        _, dubbed_fraction = measure_exported_fraction(video_directory, arguments.output / f"{name}_dubbed")
        seconds, original_fraction = measure_exported_fraction(paths, arguments.output / f"{name}_original")
        print_row(name, round(seconds), f"{original_fraction:.3f}", f"{dubbed_fraction:.4f}")


if __name__ == "__main__":
    main()
