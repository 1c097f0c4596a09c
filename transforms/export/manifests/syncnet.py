"""The files that syncnet_trainer reads in `DatasetLoader.py`, and that syncnet_python needs in `run_syncnet.py`."""

from itertools import groupby
from pathlib import PurePosixPath

from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.manifests.common import Files, encode_lines, get_loader_path
from facetracks.transforms.export.options import SPLITS

# The trainer pairs the audio of frame n with video frame n + offset - 1, so synchronized clips have an offset of 1.
_SYNCHRONIZED_OFFSET = 1


def generate_files(corpus: Corpus, clips: list[Row]) -> Files:
    for split in SPLITS:
        split_clips = [clip for clip in clips if clip["split"] == split]
        yield f"{split}.txt", encode_lines(_format_trainer_row(corpus, clip) for clip in split_clips)
        yield f"{split}.list", encode_lines(map(_format_label_row, split_clips))
    # run_syncnet.py writes its results to pywork/REFERENCE, which must exist, in the order of the sorted file names.
    video_paths = sorted(PurePosixPath(clip["video_file"]) for clip in clips)
    for reference, paths in groupby(video_paths, lambda path: path.parent.name):
        yield f"pywork/{reference}/clips.txt", encode_lines(path.name for path in paths)


def _format_trainer_row(corpus: Corpus, clip: Row) -> str:
    video_path = get_loader_path(corpus, clip["video_file"])
    audio_path = get_loader_path(corpus, clip["sound_file"])
    return f"{video_path} {audio_path} {_SYNCHRONIZED_OFFSET} {clip['frames']}"


def _format_label_row(clip: Row) -> str:
    return f"{clip['video_file']}\t{clip['sound_file']}\t{clip['text'] or ''}"
