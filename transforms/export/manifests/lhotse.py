"""Lhotse cut manifests. They are written without Lhotse, which depends on PyTorch."""

import gzip
from collections.abc import Iterator

from facetracks.models.registry import LANDMARK_NAMES
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.export.alignment import MOUTH_CROP
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.encoding import SAMPLES_PER_FRAME
from facetracks.transforms.export.manifests.common import (
    UNTRANSCRIBED_DIRECTORY,
    Files,
    encode_json,
    get_flat_id,
    get_metadata,
    group_by_split,
)
from facetracks.transforms.export.options import CLIP_FRAME_RATE

_SUPERVISION_COLUMNS = ("text", "language", "words")  # these have fields of their own in a supervision


def generate_files(corpus: Corpus, clips: list[Row]) -> Files:
    for has_text, prefix in ((True, ""), (False, f"{UNTRANSCRIBED_DIRECTORY}/")):
        for split, split_clips in group_by_split(clips, has_text=has_text).items():
            if split_clips:  # Lhotse cannot infer the type of an empty manifest.
                yield f"{prefix}cuts_{split}.jsonl.gz", _encode_cuts(corpus, split_clips)


def _encode_cuts(corpus: Corpus, clips: list[Row]) -> Iterator[bytes]:
    lines = (encode_json(_build_cut(corpus, clip)) + b"\n" for clip in clips)
    yield gzip.compress(b"".join(lines), mtime=0)


def _build_cut(corpus: Corpus, clip: Row) -> Row:
    interval = {"id": get_flat_id(clip), "start": 0, "duration": clip["frames"] / CLIP_FRAME_RATE, "channel": 0}
    return interval | {
        "type": "MonoCut",
        "recording": _build_recording(clip),
        "supervisions": [interval | _build_supervision_fields(clip)],
        "custom": {"landmarks": _build_landmarks_array(corpus, clip)},
    }


def _build_recording(clip: Row) -> Row:
    video = {"fps": CLIP_FRAME_RATE, "num_frames": clip["frames"], "height": MOUTH_CROP.size, "width": MOUTH_CROP.size}
    return {
        "id": get_flat_id(clip),
        "sources": [
            {"type": "file", "channels": [0], "source": clip["sound_file"]},
            {"type": "file", "channels": [], "source": clip["video_file"], "video": video},
        ],
        "sampling_rate": SAMPLE_RATE,
        "num_samples": clip["frames"] * SAMPLES_PER_FRAME,
        "duration": clip["frames"] / CLIP_FRAME_RATE,
        "channel_ids": [0],
    }


def _build_supervision_fields(clip: Row) -> Row:
    words = [
        [word["text"], word["start_time"], round(word["end_time"] - word["start_time"], 3)]
        for word in clip["words"] or ()
    ]
    # A person's id is unique only within a video.
    speaker = None if clip["person_id"] is None else f"{clip['video_id']}-{clip['person_id']}"
    if clip["identity_id"] is not None:
        speaker = f"identity-{clip['identity_id']}"
    fields = {
        "recording_id": get_flat_id(clip),
        "text": clip["text"] or None,
        "language": clip["language"],
        "speaker": speaker,
        "custom": {column: value for column, value in get_metadata(clip).items() if column not in _SUPERVISION_COLUMNS},
    }
    return fields | {"alignment": {"word": words}} if words else fields


def _build_landmarks_array(corpus: Corpus, clip: Row) -> Row:
    array = {
        "storage_type": "numpy_files",
        "storage_path": ".",
        "storage_key": corpus.format_landmarks_path(clip["clip_id"]),
        "shape": [clip["frames"], len(LANDMARK_NAMES), 2],
    }
    return {"array": array, "temporal_dim": 0, "frame_shift": 1 / CLIP_FRAME_RATE, "start": 0}
