from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import facetracks
from facetracks import ExportOptions
from facetracks.transforms.export.splits import assign_splits, fill_validation_split, list_empty_splits
from tests.support.corpora import export_clips
from tests.support.synthetic_speech import write_speaker_video


def test_assign_splits_meets_weights_and_keeps_previous_splits():
    durations = dict(zip(map(str, range(300)), np.random.default_rng(0).exponential(100, 300)))
    initial_durations = dict(list(durations.items())[:3])

    initial_splits = assign_splits(initial_durations, (90, 5, 5), {})
    splits = assign_splits(durations, (90, 5, 5), initial_splits)

    assert sorted(initial_splits.values()) == ["test", "train", "val"]
    assert initial_splits.items() <= splits.items()
    test_duration = sum(durations[key] for key, split in splits.items() if split == "test")
    assert test_duration / sum(durations.values()) == pytest.approx(0.05, abs=0.01)


def test_assign_splits_trains_on_longest_of_few_videos():
    assert assign_splits({"a": 5, "b": 4, "c": 100}, (90, 5, 5), {}) == {"c": "train", "a": "val", "b": "test"}


def test_fill_validation_split_moves_last_clip_with_text_only_by_default():
    table = pa.table({"split": ["train", "train", "train", "val", None], "text": ["a", "b", None, None, None]})
    table = table.append_column("identity_id", pa.nulls(5, pa.int32()))
    default_options = ExportOptions("auto-avsr")
    explicit_options = ExportOptions("auto-avsr", split=(9, 1, 0))

    filled_table = fill_validation_split(table, default_options)

    assert filled_table["split"].to_pylist() == ["train", "val", "train", "val", None]
    assert list_empty_splits(filled_table, default_options) == ["test"]
    assert list_empty_splits(fill_validation_split(table, explicit_options), explicit_options) == ["val"]


def test_video_keeps_split_after_filtered_export_and_move(tmp_path):
    old_directory = tmp_path / "old"
    old_directory.mkdir()
    for seed in range(3):
        write_speaker_video(old_directory / f"{seed}.mp4", 3, seed=seed)

    def export_splits(**options):
        clips = export_clips(tmp_path / "index", tmp_path / "corpus", split=(1, 1, 1), **options)
        return [(Path(clip["path"]).name, clip["split"]) for clip in clips]

    facetracks.index(old_directory, tmp_path / "index")
    initial_splits = export_splits()
    for file_name, split in initial_splits:
        assert export_splits(where=f"path LIKE '%/{file_name}'") == [(file_name, split)]

    facetracks.index(old_directory.rename(tmp_path / "new"), tmp_path / "index")
    assert export_splits() == initial_splits
    assert len(list(tmp_path.glob("corpus/video/*/*"))) == len({split for _, split in initial_splits}) == 3


@pytest.mark.parametrize(
    ("identity_ids", "expected_indices"),
    [([1, 2, 1, 2, 1], [1, 3]), ([1, None, 1, 2, 1], [1]), ([1, 1, 1, 1, 1], [])],
)
def test_fill_validation_split_keeps_identities_apart(identity_ids, expected_indices):
    table = pa.table({"split": ["train"] * 5, "text": list("abcde"), "identity_id": identity_ids})

    splits = fill_validation_split(table, ExportOptions("auto-avsr"))["split"].to_pylist()

    assert [index for index, split in enumerate(splits) if split == "val"] == expected_indices
