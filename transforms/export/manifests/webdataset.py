"""WebDataset shards: tar files in which adjacent members with the same stem are one sample."""

import hashlib
import io
import tarfile
from collections.abc import Iterator
from itertools import batched

from facetracks.transforms import storage
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.manifests.common import (
    UNTRANSCRIBED_DIRECTORY,
    Files,
    encode_json,
    get_flat_id,
    get_metadata,
    group_by_split,
)

_CLIPS_PER_SHARD = 500  # about 100 MB for clips of 5 s


def generate_files(corpus: Corpus, clips: list[Row]) -> Files:
    # A loader shuffles only within a buffer, so each shard must already mix many videos.
    shuffled_clips = sorted(clips, key=lambda clip: hashlib.sha256(clip["clip_id"].encode()).digest())
    for has_text, directory in ((True, "shards"), (False, UNTRANSCRIBED_DIRECTORY)):
        for split, split_clips in group_by_split(shuffled_clips, has_text=has_text).items():
            for shard_index, shard_clips in enumerate(batched(split_clips, _CLIPS_PER_SHARD)):
                yield f"{directory}/{split}-{shard_index:06}.tar", _encode_shard(corpus, shard_clips)


def _encode_shard(corpus: Corpus, clips: tuple[Row, ...]) -> Iterator[bytes]:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for clip in clips:
            for extension, data in _read_sample(corpus, clip).items():
                member = tarfile.TarInfo(f"{get_flat_id(clip)}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    yield buffer.getvalue()


def _read_sample(corpus: Corpus, clip: Row) -> dict[str, bytes]:
    """Return the contents of each member of the sample of `clip`, by extension."""
    paths = {
        "mp4": clip["video_file"],
        "wav": clip["sound_file"],
        "landmarks.npy": corpus.format_landmarks_path(clip["clip_id"]),
    }
    sample = {extension: storage.read_bytes(corpus.get_full_path(path)) for extension, path in paths.items()}
    sample["json"] = encode_json(get_metadata(clip))
    if clip["text"]:
        sample["txt"] = clip["text"].encode()
    return sample
