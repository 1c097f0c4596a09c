"""The files that auto_avsr reads, in `datamodule/av_dataset.py` and `datamodule/transforms.py`."""

from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.manifests.common import UNTRANSCRIBED_DIRECTORY, Files, encode_lines, group_by_split
from facetracks.transforms.export.tokenizer import TOKENIZER_SPECS, Tokenizer, get_units_path, to_upper_case


def generate_files(corpus: Corpus, clips: list[Row], tokenizer: Tokenizer | None) -> Files:
    dataset = corpus.options.name
    for clip in clips:
        label_lines = [to_upper_case(clip)] if clip["text"] else []
        yield f"{dataset}/{dataset}_text_seg16s/{clip['clip_id']}.txt", encode_lines(label_lines)
    for split, split_clips in group_by_split(clips, has_text=True).items():
        rows = (_format_row(dataset, clip, tokenizer) for clip in split_clips)
        yield f"labels/{dataset}_{split}_transcript_lengths_seg16s.csv", encode_lines(rows)
    # An empty token list becomes a float tensor, which changes the type of all targets in its batch.
    for split, split_clips in group_by_split(clips, has_text=False).items():
        if split_clips:
            rows = (_format_row(dataset, clip, tokenizer=None) for clip in split_clips)
            yield f"{UNTRANSCRIBED_DIRECTORY}/{dataset}_{split}.csv", encode_lines(rows)
    if tokenizer:
        model_path = TOKENIZER_SPECS["auto-avsr"].model_path
        yield model_path, [tokenizer.model_bytes]
        units = (f"{piece} {unit_id}" for piece, unit_id in tokenizer.unit_ids.items())
        yield get_units_path(model_path), encode_lines(units)


def _format_row(dataset: str, clip: Row, tokenizer: Tokenizer | None) -> str:
    token_ids = " ".join(map(str, tokenizer.encode(clip))) if tokenizer else ""
    video_path = clip["video_file"].removeprefix(f"{dataset}/")
    return f"{dataset},{video_path},{clip['frames']},{token_ids}"
