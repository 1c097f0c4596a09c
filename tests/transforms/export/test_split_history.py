from collections import Counter, defaultdict

import pytest

from facetracks import ExportOptions
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.split_history import SpeechTrack, resolve_splits


def create_tracks(*casts, has_text=True):
    """Return ten seconds of speech for each identity in each of `casts`, which is one video."""
    return [
        SpeechTrack(f"video{video_index}", track_id, 0, identity_id, f"hash{video_index}", 10_000, has_text)
        for video_index, cast in enumerate(casts)
        for track_id, identity_id in enumerate(cast)
    ]


@pytest.fixture
def resolve(tmp_path):
    corpus = Corpus(str(tmp_path), ExportOptions("auto-avsr", split=(80, 10, 10)))
    return lambda tracks: resolve_splits(corpus, tracks, {}, save_history=True)


def count_max_splits(tracks, splits, field):
    splits_by_value = defaultdict(set)
    for track in tracks:
        if (key := (track.video_id, track.track_id)) in splits:
            splits_by_value[getattr(track, field)].add(splits[key])
    return max(map(len, splits_by_value.values()))


def test_resolve_splits_gives_every_split_a_transcribed_video(resolve):
    tracks = create_tracks(*[[None]] * 100, has_text=False)
    for index in (50, 60, 70):
        tracks[index] = tracks[index]._replace(has_text=True)

    splits = resolve(tracks)

    assert {splits[f"video{index}", 0] for index in (50, 60, 70)} == {"train", "val", "test"}


def test_resolve_splits_keeps_videos_whole_if_few_have_common_speakers(resolve):
    tracks = create_tracks(*([index // 2, 100 + index] for index in range(20)))

    splits = resolve(tracks)

    assert Counter(splits.values()) == {"train": 32, "val": 4, "test": 4}
    assert count_max_splits(tracks, splits, "identity_id") == count_max_splits(tracks, splits, "video_id") == 1


def test_resolve_splits_separates_guests_from_presenter_of_every_video(resolve):
    tracks = create_tracks(*([1, 100 + index] for index in range(20)))

    splits = resolve(tracks)

    assert Counter(splits.values()) == {"train": 32, "val": 4, "test": 4}
    assert count_max_splits(tracks, splits, "identity_id") == 1


def test_resolve_splits_keeps_earlier_tracks_and_identities_as_corpus_grows(resolve):
    tracks = create_tracks(*([1, 100 + index % 30] for index in range(60)))
    first_splits = resolve(tracks[:40])

    splits = resolve(tracks)

    assert splits.items() >= first_splits.items()
    assert len(splits) == len(tracks)
    assert count_max_splits(tracks, splits, "identity_id") == 1


@pytest.mark.parametrize("first_ids", [[None] * 20, range(1, 21)], ids=["identified later", "merged later"])
def test_resolve_splits_omits_tracks_whose_identity_spans_earlier_splits(resolve, first_ids):
    first_splits = resolve(create_tracks(*([identity_id] for identity_id in first_ids)))

    splits = resolve(create_tracks(*[[1]] * 20))

    assert splits == {key: split for key, split in first_splits.items() if split == "train"}
    assert len(splits) == 16
