"""Synthetic speech: a face whose jaw opens with each random syllable, and a voice with the same envelope."""

from fractions import Fraction

import av
import cv2
import numpy as np

from tests.support.videos import HEIGHT, WIDTH, render_scene

AUDIO_SAMPLE_RATE = 48_000
LIP_LEAD_SECONDS = 0.03  # real lips move before the sound, and the speaker model takes that for an offset of zero


def generate_syllables(seed, *turns):
    """Return a function from time to mouth opening, 0 to 1. Speech occurs in each (start, end) of `turns`."""
    rng = np.random.default_rng(seed)
    knots = np.cumsum(rng.uniform(0.07, 0.2, 1000))
    heights = rng.uniform(0.3, 1, 1000) * (np.arange(1000) % 2)
    heights *= np.any([(start < knots) & (knots < end) for start, end in turns] or [np.zeros(1000)], axis=0)
    return lambda time: np.interp(time, knots, heights)


def synthesize_voice(opening, seconds):
    time = np.arange(round(seconds * AUDIO_SAMPLE_RATE)) / AUDIO_SAMPLE_RATE
    waveform = (time * 130 % 1 - 0.5) * opening(time) ** 2
    return (0.5 * waveform + np.random.default_rng(0).normal(0, 0.001, len(time))).astype(np.float32)


def render_talking_frames(times, *people, **scene_options):
    """Yield RGB frames. Each person is (name, x, y, height, opening), and sways whether speaking or not."""
    still, (rows, columns) = (
        render_scene(*(person[:4] for person in people), **scene_options),
        np.mgrid[:HEIGHT, :WIDTH].astype(np.float32),
    )
    jaws = [
        0.06 * h * np.clip((rows - y - 0.24 * h) / (0.04 * h), 0, 1) * np.exp(-(((columns - x) / (0.3 * h)) ** 2))
        * np.clip((y + 0.8 * h - rows) / (0.25 * h), 0, 1)
        for _, x, y, h, _ in people
    ]  # fmt: skip
    for time in times:
        drop = sum(jaw * person[4](time + LIP_LEAD_SECONDS) for jaw, person in zip(jaws, people)) + 3 * np.sin(
            2.3 * time
        )
        yield cv2.remap(still, np.float32(columns + 5 * np.sin(1.7 * time)), np.float32(rows - drop), cv2.INTER_LINEAR)


def write_video_with_audio(path, times, frames, *audio_tracks, rate=25, codec="libx264", audio_codec="aac", **extras):
    """Encode `frames` and `audio_tracks`, which are float32 samples.

    `extras` can set the first timestamp (`start`), the audio's `delay` in seconds and its `layout`, the index of the
    `default` track, the index of an audio packet to `drop`, and more video encoder `options`.
    """
    start, layout, time_base = extras.get("start", 0), extras.get("layout", "mono"), Fraction(1, 30_000)
    with av.open(str(path), "w") as container:
        options = {"preset": "ultrafast", "crf": "18", "bf": "2"} if codec == "libx264" else {"b": "5M", "bf": "2"}
        video = container.add_stream(codec, rate, options | {"g": "25"} | extras.get("options", {}))
        video.cctx.width, video.cctx.height, video.cctx.thread_count = WIDTH, HEIGHT, 1
        if codec == "libx264" and path.suffix != ".avi":
            video.cctx.time_base = time_base
        streams = [container.add_stream(audio_codec, AUDIO_SAMPLE_RATE, layout=layout) for _ in audio_tracks]
        if "default" in extras:
            streams[extras["default"]].disposition = av.stream.Disposition.default
        packets = []
        for time, pixels in zip(times, frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round((start + time) / time_base), time_base
            packets += video.encode(frame)
        packets += video.encode()
        for stream, samples in zip(streams, audio_tracks):
            first = round(extras.get("delay", 0) * AUDIO_SAMPLE_RATE)
            block = np.tile(samples[first:], (av.AudioLayout(layout).nb_channels, 1))
            frame = av.AudioFrame.from_ndarray(block, "fltp", layout)
            frame.sample_rate, frame.pts = AUDIO_SAMPLE_RATE, round(start * AUDIO_SAMPLE_RATE) + first
            packets += [p for n, p in enumerate(stream.encode(frame) + stream.encode()) if n != extras.get("drop")]
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def write_speaker_video(path, seconds, *turns, shift=0.0, seed=0):
    """Write a video of one person who speaks during `turns`, with audio that is `shift` seconds late."""
    times, opening = np.arange(round(25 * seconds)) / 25, generate_syllables(seed, *(turns or [(0, seconds)]))
    frames = render_talking_frames(times, ("admiral", 240, 125, 130, opening))
    return write_video_with_audio(path, times, frames, synthesize_voice(lambda time: opening(time - shift), seconds))
