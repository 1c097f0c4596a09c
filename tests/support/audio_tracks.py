"""Small videos whose audio tracks have a separate signal on each channel."""

from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from facetracks import Settings
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.audio.analysis import AudioAnalyzer
from facetracks.transforms.audio.reader import read_audio
from facetracks.transforms.audio.selection import add_audio_selection
from facetracks.transforms.video.chunk_planner import plan_chunks
from tests.support.synthetic_speech import AUDIO_SAMPLE_RATE, generate_syllables, synthesize_voice

SECONDS = 4
SPEECH = synthesize_voice(generate_syllables(1, (0, SECONDS)), SECONDS)
TRANSLATION = np.roll(synthesize_voice(generate_syllables(2, (0, SECONDS)), SECONDS), 78)  # an uncorrelated phase
SILENCE = np.zeros_like(SPEECH)
TONE = (0.125 * np.sin(2 * np.pi * 1000 * np.arange(len(SPEECH)) / AUDIO_SAMPLE_RATE)).astype(np.float32)
NOISE = np.random.default_rng(1).normal(0, 0.004, len(SPEECH)).astype(np.float32)


@dataclass
class Track:
    signals: list  # float32 samples per channel
    codec: str = "pcm_s16le"
    layout: str | None = None  # None for mono, stereo, or channels without speaker positions
    language: str | None = None


def write_tracks(path, *tracks, frames=None, start=0, drop=range(0), **container_options):
    """Write `frames`, by default black ones, with `tracks`. `drop` has the indices of the audio packets to omit."""
    frames = frames or [np.zeros((32, 32, 3), np.uint8)] * (25 * len(tracks[0].signals[0]) // AUDIO_SAMPLE_RATE)
    with av.open(str(path), "w", options=container_options) as container:
        height, width, _ = frames[0].shape
        video = container.add_stream("mpeg2video", 25, {"b": "3M", "g": "12"}, width=width, height=height)
        streams = [_add_audio_stream(container, track) for track in tracks]
        packets = []
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = 25 * start + index, Fraction(1, 25)
            packets += video.encode(frame)
        packets += video.encode()
        for stream, track in zip(streams, tracks):
            audio_packets = []
            for offset in range(0, len(track.signals[0]), 1920):
                samples = np.column_stack([signal[offset : offset + 1920] for signal in track.signals])
                frame = av.AudioFrame.from_ndarray(
                    samples.astype(np.float32).reshape(1, -1), "flt", stream.cctx.layout.name
                )
                frame.sample_rate, frame.pts = AUDIO_SAMPLE_RATE, start * AUDIO_SAMPLE_RATE + offset
                audio_packets += stream.encode(frame)
            packets += [packet for index, packet in enumerate(audio_packets + stream.encode()) if index not in drop]
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def _add_audio_stream(container, track):
    channel_count = len(track.signals)
    layout = track.layout or {1: "mono", 2: "stereo"}.get(channel_count, f"{channel_count} channels")
    stream = container.add_stream(track.codec, AUDIO_SAMPLE_RATE, layout=layout)
    if track.language:
        stream.metadata["language"] = track.language
    return stream


def plan_audio(path, **settings):
    """Return the `VideoStreamInfo` of `path` with its `audio_selection`."""
    analyzer = AudioAnalyzer()
    stream_info = plan_chunks(str(path), 20, analyzer.add_packet)[0].stream_info
    return add_audio_selection(stream_info, Settings(**settings), analyzer, SECONDS)


def read_selected_audio(path, seconds=SECONDS, **settings):
    """Return the selected audio of `path`, with a full scale of 1."""
    stream_info = plan_audio(path, **settings)
    interval = stream_info.start_time, seconds * SAMPLE_RATE, (0, path.stat().st_size)
    return read_audio(stream_info, stream_info.audio_selection, *interval).samples / 2**15
