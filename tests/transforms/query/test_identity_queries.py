import pytest

import facetracks
from facetracks import UsageError
from facetracks.transforms.tables.metadata_table import write_metadata
from tests.support.identities import Track, get_video_id, identify_in_process, write_video_rows


@pytest.fixture(scope="module")
def index(tmp_path_factory, pattern_embedder):
    directory = tmp_path_factory.mktemp("index")
    words = [(0.2, 0.5, "Don’t"), (0.5, 1.0, "vote,"), (2.5, 3.0, "voters:"), (4.2, 4.8, "VOTE!"), (8.0, 8.5, "vote")]  # noqa: RUF001
    timed_cue = {"start_time": 0, "end_time": 9, "text": " ".join(word[2] for word in words), "words": words}
    tracks = [Track("a", 0, 3, speaking=0.9), Track("b", 0, 4, x=300), Track("b", 4, 6, speaking=0.8)]
    write_video_rows(directory, 1, tracks, [timed_cue])
    tracks = [Track("a", 0, 2, speaking=0.9), Track("c", 2, 4, speaking=0.7), Track("a", 3, 8, x=300, is_still=True)]
    write_video_rows(directory, 2, tracks, [{"start_time": 0, "end_time": 4, "text": "And now the vote"}])
    write_metadata(str(directory), {get_video_id(number): {'The "Channel"': f"TV{number}"} for number in (1, 2)})
    identify_in_process(directory, pattern_embedder)
    facetracks.label(directory, 1, name="Presenter")
    return facetracks.Index(directory)


def get_values(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def test_screen_time_by_identity_sums_videos_and_separates_photos(index):
    assert get_values(index.ask("screen-time-by-identity")) == [
        (2, None, 6, 2, 0, 1, 2),
        (1, "Presenter", 5, 5, 5, 2, 3),
        (3, None, 2, 2, 0, 1, 1),
    ]


def test_screen_time_by_identity_applies_column_identity_and_video(index):
    by_channel = index.ask("screen-time-by-identity", identity="presenter", by='the "channel"')

    assert get_values(by_channel.select(['The "Channel"', "seconds"])) == [("TV1", 3), ("TV2", 2)]
    assert index.ask("screen-time-by-identity", video="2.mp4")["identity_id"].to_pylist() == [1, 3]


def test_who_appears_with_counts_shared_time_and_videos_without_photos(index):
    assert get_values(index.ask("who-appears-with")) == [
        (1, "Presenter", 2, None, 3, 1),
        (1, "Presenter", 3, None, 0, 1),
    ]
    assert get_values(index.ask("who-appears-with", identity=3)) == [(3, None, 1, "Presenter", 0, 1)]


def test_who_said_attributes_whole_words_to_speaking_face(index):
    rows = index.ask("who-said", word="Vote").select(["name", "timecode", "identity_id", "has_word_times"])

    assert get_values(rows) == [
        ("1.mp4", "10:00:00:05", 1, True),
        ("1.mp4", "10:00:04:02", 2, True),
        ("1.mp4", "10:00:08:00", None, True),
        ("2.mp4", "10:00:03:00", 3, False),
    ]
    assert index.ask("who-said", word="don't vote", identity=1)["start_time"].to_pylist() == [0.2]


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        ("who-said", {}, "requires word"),
        ("group-shots", {"identity": 1}, "does not accept identity"),
        ("screen-time-by-identity", {"by": "date"}, 'such as video_id, The "Channel"'),
    ],
)
def test_ask_rejects_wrong_identity_options(index, question, options, message):
    with pytest.raises(UsageError, match=message):
        index.ask(question, **options)
