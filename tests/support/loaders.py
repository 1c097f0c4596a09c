"""The rules by which the training tools read a corpus. Each function asserts what would make its tool fail."""

import os

import cv2
import sentencepiece
from scipy.io import wavfile

SYNCNET_WINDOW_FRAMES = 30


def read_lines(path):
    return path.read_text(encoding="utf-8").splitlines()


def load_auto_avsr_split(corpus_directory, split, dataset="facetracks"):
    """Return each clip's video path, frame count and decoded target, by the rules of auto_avsr 182b628."""
    units = [line.split() for line in read_lines(corpus_directory / "spm/unigram/unigram5000_units.txt")]
    output_tokens = ["<blank>", *(piece for piece, _ in units), "<eos>"]  # The decoder uses positions, not the ids.
    assert [int(unit_id) for _, unit_id in units] == list(range(1, len(units) + 1))
    assert "<unk>" in output_tokens
    sentencepiece.SentencePieceProcessor(model_file=str(corpus_directory / "spm/unigram/unigram5000.model"))
    clips = []
    for line in read_lines(corpus_directory / f"labels/{dataset}_{split}_transcript_lengths_seg16s.csv"):
        directory_name, relative_path, frame_count, token_field = line.split(",")
        token_ids = list(map(int, token_field.split()))
        assert token_ids, "an empty target is a float tensor"
        assert all(0 < token_id < len(output_tokens) - 1 for token_id in token_ids)
        text = "".join(output_tokens[token_id] for token_id in token_ids).replace("▁", " ").strip()
        clips.append((corpus_directory / directory_name / relative_path, int(frame_count), text))
    assert clips, "the bucket sampler takes the maximum of the lengths"
    return clips


def load_av_hubert_manifest(path):
    """Return each clip's id, video path, audio path and frame count, by the rules of AV-HuBERT 258fb50."""
    root_directory, *lines = read_lines(path)
    assert lines, "the loader fails on a manifest without rows"
    clips = []
    for fields in (line.strip().split("\t") for line in lines):
        audio_path, clip_id, *_ = f"{fields[2]}:{fields[0]}".split(":")
        clips.append((clip_id, os.path.join(root_directory, fields[1]), audio_path, int(fields[-2])))
    return clips


def load_av_hubert_labels(corpus_directory, split):
    """Return each label after a round trip through the SentencePiece model and fairseq's dictionary."""
    entries = [line.rsplit(" ", 1) for line in read_lines(corpus_directory / "data/dict.wrd.txt")]
    dictionary = {piece: int(count) for piece, count in entries}
    assert len(dictionary) == len(entries), "fairseq rejects duplicates"
    assert dictionary.keys().isdisjoint(["<s>", "<pad>", "</s>", "<unk>"]), "fairseq adds these itself"
    model = sentencepiece.SentencePieceProcessor(model_file=str(corpus_directory / "spm/unigram.model"))
    labels = read_lines(corpus_directory / f"data/{split}.wrd")
    assert len(labels) == len(load_av_hubert_manifest(corpus_directory / f"data/{split}.tsv"))
    piece_lists = model.encode([f"{label.lower()}\n" for label in labels], out_type=str)  # The line break is kept.
    return [
        "".join(piece if piece in dictionary else "<unk>" for piece in pieces).replace("▁", " ").strip()
        for pieces in piece_lists
    ]


def load_syncnet_trainer_list(path):
    """Read the first and last window that syncnet_trainer a2f9c9f can draw from each clip. Return the video paths."""
    video_paths = []
    for video_path, audio_path, *numbers in map(str.split, read_lines(path)):
        offset, frame_count = map(int, numbers)
        assert frame_count - abs(offset) >= SYNCNET_WINDOW_FRAMES + 4, "the loader skips the clip"
        _, samples = wavfile.read(audio_path)
        capture = cv2.VideoCapture(video_path)
        for audio_frame in (2 - min(offset, 0), frame_count - max(offset, 0) - SYNCNET_WINDOW_FRAMES - 2):
            video_frame = audio_frame + offset - 1
            assert video_frame == audio_frame, "the windows must be synchronized"
            assert len(samples) >= (audio_frame + SYNCNET_WINDOW_FRAMES) * 640 + 240
            capture.set(cv2.CAP_PROP_POS_FRAMES, video_frame)
            assert all(capture.read()[0] for _ in range(SYNCNET_WINDOW_FRAMES))
        capture.release()
        video_paths.append(video_path)
    return video_paths
