"""Helpers that export a corpus and read its files back."""

import wave

import av
import numpy as np

import facetracks
from facetracks import ExportOptions
from facetracks.transforms.export.clips import CLIPS_SCHEMA
from facetracks.transforms.export.manifests import build_manifests
from facetracks.transforms.export.tokenizer import train_tokenizer

CLIP_FRAME_RATE = 25
CLIP_SAMPLE_RATE = 16000
SAMPLES_PER_FRAME = 640
SRT_TEXT = "1\n00:00:00,400 --> 00:00:02,100\nBin blue at F,\n\n2\n00:00:02,100 --> 00:00:03,600\ntwo now!\n"


def export_clips(index, output, format="av-hubert", **options):
    """Export a corpus, assert that no video failed, and return the exported rows of the `clips` table."""
    result = facetracks.export(index, output, ExportOptions(format, **options))
    assert result.failed == []
    return [clip for clip in result.clips.to_pylist() if clip["status"] == "exported"]


def read_clip_frames(path):
    """Return uint8 (frames, height, width, RGB), after asserting the frame rate."""
    with av.open(str(path)) as container:
        assert container.streams.video[0].average_rate == CLIP_FRAME_RATE
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def read_clip_samples(path):
    """Return the int16 samples of a WAV file, after asserting its format."""
    with wave.open(str(path)) as file:
        assert (file.getnchannels(), file.getframerate(), file.getsampwidth()) == (1, CLIP_SAMPLE_RATE, 2)
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def build_clip_row(corpus, clip_index, text, split="train", **columns):
    """Return an exported row of the `clips` table of `corpus`, for a clip of two seconds. No file is written."""
    clip_id = f"news-0123456789abcdef/{clip_index:010}_0"
    paths = corpus.format_clip_paths(clip_id)
    row = dict.fromkeys(CLIPS_SCHEMA.names)
    row.update(clip_id=clip_id, status="exported", video_id="0123456789abcdef", frames=50, text=text, split=split)
    return row | {"video_file": paths.video, "sound_file": paths.audio} | columns


def write_manifests(corpus, clips, tokenizer=None):
    """Write the manifests of `clips`, with `tokenizer` or else one that is trained on them."""
    tokenizer = tokenizer or train_tokenizer(clips, corpus.options.format)
    for path, blocks in build_manifests(corpus, clips, tokenizer).items():
        corpus.write_file(path, b"".join(blocks))
