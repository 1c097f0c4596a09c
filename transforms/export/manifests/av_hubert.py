"""The files that AV-HuBERT reads, in `hubert_dataset.py`, `hubert_pretraining.py` and `preparation/`."""

from facetracks.transforms import storage
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.encoding import SAMPLES_PER_FRAME
from facetracks.transforms.export.manifests.common import (
    UNTRANSCRIBED_DIRECTORY,
    FileContents,
    Files,
    encode_lines,
    get_loader_path,
    group_by_split,
)
from facetracks.transforms.export.tokenizer import TOKENIZER_SPECS, Tokenizer

_SPLIT_NAMES = {"train": "train", "val": "valid", "test": "test"}


def generate_files(corpus: Corpus, clips: list[Row], tokenizer: Tokenizer | None) -> Files:
    clips_by_split = group_by_split(clips, has_text=True)
    transcribed_clips = [clip for split_clips in clips_by_split.values() for clip in split_clips]
    yield "file.list", encode_lines(clip["clip_id"] for clip in transcribed_clips)
    yield "label.list", encode_lines(clip["text"] for clip in transcribed_clips)
    yield "nframes.video", encode_lines(clip["frames"] for clip in transcribed_clips)
    yield "nframes.audio", encode_lines(clip["frames"] * SAMPLES_PER_FRAME for clip in transcribed_clips)
    for split, split_clips in clips_by_split.items():
        yield f"data/{_SPLIT_NAMES[split]}.tsv", _encode_tsv(corpus, split_clips)
        yield f"data/{_SPLIT_NAMES[split]}.wrd", encode_lines(clip["text"] for clip in split_clips)
    for split, split_clips in group_by_split(clips, has_text=False).items():
        if split_clips:
            yield f"{UNTRANSCRIBED_DIRECTORY}/{_SPLIT_NAMES[split]}.tsv", _encode_tsv(corpus, split_clips)
    # The second field is a count, which fairseq requires and AV-HuBERT does not use.
    yield "data/dict.wrd.txt", encode_lines(f"{piece} 1" for piece in (tokenizer.pieces if tokenizer else ()))
    if tokenizer:
        yield TOKENIZER_SPECS["av-hubert"].model_path, [tokenizer.model_bytes]


def _encode_tsv(corpus: Corpus, clips: list[Row]) -> FileContents:
    root_directory = "." if storage.is_url(corpus.path) else "/"  # The loader applies it to the video paths only.
    return encode_lines([root_directory, *(_format_row(corpus, clip) for clip in clips)])


def _format_row(corpus: Corpus, clip: Row) -> str:
    video_path = get_loader_path(corpus, clip["video_file"])
    audio_path = get_loader_path(corpus, clip["sound_file"])
    sample_count = clip["frames"] * SAMPLES_PER_FRAME
    return f"{clip['clip_id']}\t{video_path}\t{audio_path}\t{clip['frames']}\t{sample_count}"
