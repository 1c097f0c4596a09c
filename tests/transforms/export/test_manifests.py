"""Manifests of generated rows. Those of real clips are read in tests/pipelines/test_export.py."""

import pytest

from facetracks import ExportOptions, UsageError
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.manifests import build_manifests
from facetracks.transforms.export.manifests.common import validate_loader_path
from tests.support.corpora import build_clip_row, write_manifests
from tests.support.loaders import load_auto_avsr_split, load_av_hubert_labels, load_av_hubert_manifest, read_lines

# The validation and test labels have characters that the training label lacks.
LABELS = {"train": "it's the evening news", "val": "quizzes über łódź", "test": "你好 мир"}


def write_corpus(directory, format):
    corpus = Corpus(str(directory), ExportOptions(format))
    clips = [build_clip_row(corpus, index, text, split) for index, (split, text) in enumerate(LABELS.items())]
    write_manifests(corpus, [*clips, build_clip_row(corpus, 3, None), build_clip_row(corpus, 4, "")])


def test_auto_avsr_targets_decode_to_upper_case_labels(tmp_path):
    write_corpus(tmp_path, "auto-avsr")

    for split, label in LABELS.items():
        assert [text for _, _, text in load_auto_avsr_split(tmp_path, split)] == [label.upper()]
    assert len(read_lines(tmp_path / "untranscribed/facetracks_train.csv")) == 2


def test_av_hubert_labels_have_no_unknown_token(tmp_path):
    write_corpus(tmp_path, "av-hubert")

    for split, label in zip(("train", "valid", "test"), LABELS.values()):
        assert load_av_hubert_labels(tmp_path, split) == [label]
    assert len(load_av_hubert_manifest(tmp_path / "untranscribed/train.tsv")) == 2
    assert read_lines(tmp_path / "label.list") == list(LABELS.values())


def test_av_hubert_manifest_of_remote_corpus_has_relative_paths(tmp_path):
    corpus = Corpus("s3://bucket/corpus", ExportOptions("av-hubert"))
    clip = build_clip_row(corpus, 0, "hello")

    validate_loader_path(corpus)
    (tmp_path / "train.tsv").write_bytes(b"".join(build_manifests(corpus, [clip], None)["data/train.tsv"]))

    expected_clip = clip["clip_id"], f"./{clip['video_file']}", clip["sound_file"], 50
    assert load_av_hubert_manifest(tmp_path / "train.tsv") == [expected_clip]


@pytest.mark.parametrize(
    ("format", "path"),
    [("av-hubert", "/data/12:30"), ("av-hubert", "/a\tb"), ("av-hubert", "/caf\udce9"), ("syncnet", "/my corpus")],
)
def test_validate_loader_path_rejects_misread_character(format, path):
    with pytest.raises(UsageError, match="misreads in a path"):
        validate_loader_path(Corpus(path, ExportOptions(format)))
    validate_loader_path(Corpus(path, ExportOptions("auto-avsr")))
