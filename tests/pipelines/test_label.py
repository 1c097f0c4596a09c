import shutil

import pytest

from facetracks import UsageError, label
from facetracks.pipelines.label import LabeledIdentity
from tests.support.identities import Track, identify_in_process, list_in_sequence, read_by_video, write_video_rows


@pytest.fixture(scope="module")
def original_index(tmp_path_factory, pattern_embedder):
    directory = tmp_path_factory.mktemp("index")
    write_video_rows(directory, 1, list_in_sequence("a", "b", "a", ""))
    write_video_rows(directory, 2, [Track("b"), Track("a", x=300), Track("c", 2, 4)])
    identify_in_process(directory, pattern_embedder)
    label(directory, 1, name=" Cafe\u0301  'Host' ")
    label(directory, 2, name="Guest")
    return directory


@pytest.fixture
def index(original_index, tmp_path):
    return shutil.copytree(original_index, tmp_path / "index")


def test_label_merges_identity_that_gets_existing_name(index):
    result = label(index, "3", name="CAFÉ 'host'")

    assert result.identities == [LabeledIdentity(1, "CAFÉ 'host'", 4, 2, [3])]
    assert read_by_video(index)[2] == [2, 1, 1]


def test_label_merge_keeps_first_id_and_only_name(index):
    assert label(index, [3, "guest"], merge=True).identities == [LabeledIdentity(3, "Guest", 3, 2, [2])]
    assert label(index, 2, clear_name=True).identities == [LabeledIdentity(3, None, 3, 2, [])]


def test_label_split_and_add_move_only_named_tracks(index):
    result = label(index, "Café 'Host'", split="1.mp4", name="Twin")
    label(index, "Twin", add=[("/archive/1.mp4", 3)])

    assert [identity.identity_id for identity in result.identities] == [4, 1]
    identify_in_process(index, regroup=True)
    assert read_by_video(index) == {1: [4, 2, 4, 4], 2: [2, 1, 3]}


@pytest.mark.parametrize(
    ("identities", "options", "message"),
    [
        (9, {"name": "A"}, "no identity has the id 9"),
        (10**30, {"name": "A"}, "no identity has the id"),
        ("Nobody", {"name": "A"}, "no identity has the name 'Nobody'"),
        (3, {"name": "12"}, "not a number"),
        (3, {"name": "\x1b[2J"}, "printable"),
        (3, {}, "got none"),
        (3, {"name": "A", "clear_name": True}, "got --clear-name and --name"),
        ([1, 3], {"name": "A"}, "--name needs one identity, got 2"),
        (1, {"merge": True}, "at least two"),
        ([1, 2], {"merge": True}, "have the names"),
        (1, {"name": "Guest"}, "is on screen with identity 1"),
        (1, {"split": ["1.mp4:1"]}, "identity 1 has no track that matches 1.mp4:1"),
        (3, {"split": ["2.mp4"]}, "nothing to split"),
        (3, {"add": ["1.mp4"]}, "must be VIDEO:TRACK_ID"),
    ],
)
def test_label_rejects_bad_request_without_change(original_index, identities, options, message):
    table_path = original_index / "identities" / "identities.parquet"
    data = table_path.read_bytes()

    with pytest.raises(UsageError, match=message):
        label(original_index, identities, **options)

    assert table_path.read_bytes() == data
