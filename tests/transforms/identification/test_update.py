import pyarrow.dataset as ds
import pytest

import facetracks
from facetracks.transforms.identification.reindexing import transfer_identities
from facetracks.transforms.tables.embeddings import read_search_index
from facetracks.transforms.tables.index_directory import IndexDirectory
from tests.support.faults import kill_before_disk_change
from tests.support.identities import (
    Track,
    get_video_id,
    identify_in_process,
    list_in_sequence,
    read_by_video,
    write_pattern_embedder,
    write_video_rows,
)


@pytest.fixture
def index(tmp_path, pattern_embedder):
    write_video_rows(tmp_path, 1, list_in_sequence("a", "b", "a"))
    write_video_rows(tmp_path, 2, [Track("b"), Track("a", x=300), Track("c", 2, 4)])
    identify_in_process(tmp_path, pattern_embedder)
    return tmp_path


def test_identify_numbers_identities_of_all_videos_by_size(index):
    assert read_by_video(index) == {1: [1, 2, 1], 2: [2, 1, 3]}
    assert ds.dataset(index / "identities").count_rows() == ds.dataset(index / "embeddings").count_rows() == 6


def test_identify_separates_lookalikes_on_screen_together(tmp_path, pattern_embedder):
    write_video_rows(tmp_path, 1, [Track("a", 0, 4), Track("a", 3, 5, x=300)])
    write_video_rows(tmp_path, 2, [Track("a")])

    identify_in_process(tmp_path, pattern_embedder)

    ids = read_by_video(tmp_path)
    assert sorted(ids[1]) == [1, 2]
    assert ids[2] == [1]


def test_identify_joins_large_groups_despite_one_inset(tmp_path, pattern_embedder):
    views = "a+a+a+a+b", "a+a+a+a+c"
    for number, view in enumerate(views):
        write_video_rows(tmp_path, number, [track._replace(person_id=0) for track in list_in_sequence(*[view] * 20)])
    write_video_rows(tmp_path, 2, [Track(views[0]), Track(views[1], x=300, height=40)])

    identify_in_process(tmp_path, pattern_embedder)

    assert read_by_video(tmp_path) == {0: [1] * 20, 1: [1] * 20, 2: [1, 2]}


def test_identify_lets_poor_track_join_but_not_start_identity(index):
    write_video_rows(index, 3, [Track("a", height=16), Track("d", 2, 4, height=16), Track("", 4, 6)])
    write_video_rows(index, 4, [Track("d", height=16)])

    identify_in_process(index)

    assert read_by_video(index).items() >= {3: [1, None, None], 4: [None]}.items()


def test_identify_joins_weak_match_only_with_same_person_id(tmp_path, pattern_embedder, monkeypatch):
    monkeypatch.setattr("facetracks.transforms.identification.update.is_bundled", lambda _: True)
    other_view = "a+b+c+d+e+f"
    write_video_rows(tmp_path, 1, [Track("a"), Track(other_view, 2, 4, person_id=0), Track("z", 4, 6, person_id=0)])
    write_video_rows(tmp_path / "other", 1, list_in_sequence("a", other_view))

    identify_in_process(tmp_path, pattern_embedder)
    identify_in_process(tmp_path / "other", pattern_embedder)

    assert read_by_video(tmp_path) == {1: [1, 1, 2]}
    assert read_by_video(tmp_path / "other") == {1: [1, 2]}


@pytest.mark.parametrize(("track_count", "expected_id"), [(3, 1), (4, 2)])
def test_identify_embeds_other_faces_of_person_with_few_tracks(tmp_path, pattern_embedder, track_count, expected_id):
    write_video_rows(tmp_path, 1, [Track("a", other_faces=("x", "y"))])
    identify_in_process(tmp_path, pattern_embedder)
    tracks = list_in_sequence(*"b" * track_count)
    write_video_rows(tmp_path, 2, [track._replace(person_id=0, other_faces=("x", "y")) for track in tracks])

    identify_in_process(tmp_path)

    assert read_by_video(tmp_path)[2] == [expected_id] * track_count


def test_identify_keeps_ids_names_and_embeddings_when_videos_are_added(index):
    facetracks.label(index, 3, name="Guest")
    modification_times = {path: path.stat().st_mtime_ns for path in (index / "embeddings").iterdir()}
    write_video_rows(index, 0, list_in_sequence("d", "d", "d", "d", "c"))

    identify_in_process(index)

    assert read_by_video(index) == {0: [4, 4, 4, 4, 3], 1: [1, 2, 1], 2: [2, 1, 3]}
    assert read_by_video(index, "person_name")[0] == [None, None, None, None, "Guest"]
    assert all(path.stat().st_mtime_ns == time for path, time in modification_times.items())


def test_identify_merges_linked_identities_only_with_regroup(tmp_path, pattern_embedder):
    write_video_rows(tmp_path, 1, list_in_sequence("a", "a", "b"))
    identify_in_process(tmp_path, pattern_embedder)
    write_video_rows(tmp_path, 2, list_in_sequence(*["a+b"] * 5))

    result = identify_in_process(tmp_path)

    assert result.similar_ids == [(1, 2)]
    assert read_by_video(tmp_path) == {1: [1, 1, 2], 2: [1] * 5}
    identify_in_process(tmp_path, regroup=True)
    assert read_by_video(tmp_path)[1] == [1, 1, 1]
    assert facetracks.label(tmp_path, 2, name="Presenter").identities[0].identity_id == 1


def test_identify_keeps_ids_and_corrections_with_other_embedder(index, tmp_path_factory):
    facetracks.label(index, 1, split=["1.mp4:2"], name="Twin")
    facetracks.label(index, [2, 3], merge=True)
    expected_ids = {1: [1, 2, 4], 2: [2, 1, 2]}
    write_video_rows(index, 3, list_in_sequence("e", "f", "f"))
    identify_in_process(index)

    identify_in_process(index, write_pattern_embedder(tmp_path_factory.mktemp("model") / "fine.onnx", cell_size=1))

    assert read_by_video(index) == expected_ids | {3: [6, 5, 5]}
    assert read_by_video(index, "person_name")[1] == [None, None, "Twin"]
    assert read_search_index(str(index)).tracks["code"].type.list_size == 768


@pytest.mark.parametrize("needs_embeddings", [False, True])
def test_corrections_follow_faces_when_track_ids_change(index, needs_embeddings):
    facetracks.label(index, 1, split=["2.mp4"], name="Twin")
    # A new face comes first, the others move slightly, and one track is cut in two.
    tracks = [
        Track("e", x=500, height=60),
        Track("b", x=104, height=82),
        Track("a", 0, 1, x=297),
        Track("a", 1.2, 2, x=297),
    ]
    write_video_rows(index, 2, [*tracks, Track("c", 2.1, 4)])
    assert read_by_video(index)[2] == [None] * 5
    assert not (index / "embeddings" / f"{get_video_id(2)}.parquet").exists()

    if needs_embeddings:
        identify_in_process(index)
    else:
        transfer_identities(IndexDirectory(str(index)), {get_video_id(2)})

    assert read_by_video(index)[2] == [5 if needs_embeddings else None, 2, 4, 4, 3]


def test_name_survives_settings_that_miss_only_face(index):
    facetracks.label(index, 3, name="Guest")
    tracks = [Track("b"), Track("a", x=300), Track("c", 2, 4)]
    write_video_rows(index, 2, tracks[:2])
    identify_in_process(index)
    assert ds.dataset(index / "identities").count_rows() == 5

    write_video_rows(index, 2, tracks)
    identify_in_process(index)

    assert read_by_video(index, "(identity_id, person_name)::VARCHAR")[2][2] == "(3, Guest)"


def test_identify_resumes_after_kill_at_any_write(index):
    for change_index in range(8):
        write_video_rows(index, 10 + change_index, list_in_sequence("b", f"guest{change_index}"))
        with kill_before_disk_change(change_index):
            identify_in_process(index)
        identify_in_process(index)

    assert read_by_video(index).items() >= {10 + offset: [2, 4 + offset] for offset in range(8)}.items()


def test_remove_deletes_embeddings_of_video_and_never_reuses_ids(index):
    facetracks.remove(index, "2.mp4")

    files = [path for path in index.rglob("*") if path.is_file() and path.parent.name != "_removed"]
    assert not any(get_video_id(2).encode() in path.name.encode() + path.read_bytes() for path in files)
    assert set(ds.dataset(index / "identities").to_table()["video_id"].to_pylist()) == {get_video_id(1)}
    write_video_rows(index, 3, [Track("d")])
    identify_in_process(index)
    assert read_by_video(index) == {1: [1, 2, 1], 3: [4]}


def test_remove_embeddings_keeps_names_unless_identities_are_removed_too(index):
    facetracks.label(index, 3, name="Guest")

    facetracks.remove_embeddings(index)

    assert not (index / "embeddings").exists()
    assert not (index / "_search").exists()
    identify_in_process(index)
    assert read_by_video(index, "person_name")[2] == [None, None, "Guest"]
    facetracks.remove_embeddings(index, identities=True)
    assert read_by_video(index)[2] == [None] * 3


def test_remove_embeddings_deletes_files_behind_symbolic_link(index, tmp_path_factory):
    target = (index / "embeddings").rename(tmp_path_factory.mktemp("disk") / "embeddings")
    (index / "embeddings").symlink_to(target)

    facetracks.remove_embeddings(index)

    assert not any(target.iterdir())


def test_remove_deletes_temporary_search_index_of_killed_job(index):
    temporary_path = (index / "_search" / "tracks.arrow").rename(index / "_work" / "identities" / "killed.part")

    facetracks.remove(index, "2.mp4")

    assert not temporary_path.exists()


def test_identify_attaches_poor_view_only_in_video_with_usual_company(tmp_path, pattern_embedder):
    poor_view = Track("a+c+d+e+f+g", 4, 6, height=24)
    for number in (1, 2, 3):
        write_video_rows(tmp_path, number, list_in_sequence(*"ab" * 4))
    write_video_rows(tmp_path, 4, [Track("b"), poor_view])
    write_video_rows(tmp_path, 5, [Track("z"), poor_view._replace(person="a+h+i+j+k+l")])

    identify_in_process(tmp_path, pattern_embedder)

    ids = read_by_video(tmp_path)
    assert ids[4][1] == ids[1][0] != ids[5][1]


def test_identify_follows_stream_as_it_grows(tmp_path, pattern_embedder):
    def write_stream(*people):
        stored_embeddings = {path: path.read_bytes() for path in tmp_path.glob("embeddings/*")}
        write_video_rows(tmp_path, 1, list_in_sequence(*people))
        for path in tmp_path.glob("*/*-0000.parquet"):  # a watch has other file names, and deletes no embeddings
            path.rename(path.with_name(path.name.replace("-0000", "-000000")))
        for path, data in stored_embeddings.items():
            path.write_bytes(data)

    write_stream("a", "b")
    identify_in_process(tmp_path, pattern_embedder)
    write_stream("a", "b", "b", "c")

    identify_in_process(tmp_path)

    assert read_by_video(tmp_path) == {1: [1, 2, 2, 3]}


def test_identify_accepts_index_without_faces(tmp_path, pattern_embedder):
    write_video_rows(tmp_path, 1, [])
    identify_in_process(tmp_path, pattern_embedder)
    write_video_rows(tmp_path, 2, [Track("a")])

    identify_in_process(tmp_path)

    assert read_by_video(tmp_path) == {2: [1]}
