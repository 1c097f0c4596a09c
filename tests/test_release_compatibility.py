"""Indexes, corpora and models that release 0.4.0 wrote must open completely."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import facetracks
from facetracks.models.serialization import deserialize_model, serialize_model
from facetracks.transforms.core.source_file import compute_digest
from tests.support.commands import read_tables
from tests.support.videos import render_scene, write_video

RELEASE_DIRECTORY = Path(__file__).parent / "fixtures" / "release_0_4_0"
SOURCE_MODIFICATION_TIME = 1_700_000_000
TABLE_NAMES = ("videos", "shots", "tracks", "faces", "thumbnails", "captions")
EXPECTED_FACES = json.loads((RELEASE_DIRECTORY / "models" / "expected_faces.json").read_text())


def copy_release_index(directory):
    """Copy the sources and the index to `directory`, as if 0.4.0 had indexed them there. Return both paths."""
    source_directory = shutil.copytree(RELEASE_DIRECTORY / "news", directory / "news")
    for path in source_directory.iterdir():
        os.utime(path, (SOURCE_MODIFICATION_TIME, SOURCE_MODIFICATION_TIME))

    replacements = {}
    for name in ("talk.mp4", "empty.mp4"):
        old_path, new_path = f"/archive/news/{name}", str(source_directory / name)
        replacements |= {old_path: new_path, compute_digest(old_path): compute_digest(new_path)}

    index_directory = directory / "index"
    for path in (RELEASE_DIRECTORY / "index").glob("*/*.parquet"):
        table = pq.read_table(path)
        for column in {"video_id", "path"} & set(table.column_names):
            values = pa.array([replacements[value] for value in table[column].to_pylist()], pa.string())
            table = table.set_column(table.column_names.index(column), column, values)
        old_id = path.name[:16]
        new_path = index_directory / path.parent.name / path.name.replace(old_id, replacements.get(old_id, old_id))
        new_path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, new_path)
    return source_directory, index_directory


@pytest.mark.parametrize("index_name", ["index", "live_index"])
@pytest.mark.parametrize("table_name", TABLE_NAMES)
def test_index_returns_every_stored_value(index_name, table_name):
    stored = ds.dataset(RELEASE_DIRECTORY / index_name / table_name).to_table()

    actual = facetracks.Index(RELEASE_DIRECTORY / index_name).table(table_name)

    actual_rows = actual.select(stored.column_names).cast(stored.schema).to_pylist()
    assert sorted(actual_rows, key=repr) == sorted(stored.to_pylist(), key=repr)


def test_index_returns_metadata_columns():
    index = facetracks.Index(RELEASE_DIRECTORY / "index")

    rows = index.sql("SELECT DISTINCT name, channel, broadcast_date FROM appearances").to_pylist()

    assert rows == [{"name": "talk.mp4", "channel": "One", "broadcast_date": "01/02/2024"}]


@pytest.mark.parametrize("index_name", ["index", "live_index"])
def test_convert_writes_every_face(index_name, tmp_path):
    (path,) = facetracks.convert(RELEASE_DIRECTORY / index_name, tmp_path, "mot").files

    assert len(Path(path).read_text().splitlines()) == 150


def test_upgrade_reindexes_no_file(tmp_path):
    source_directory, index_directory = copy_release_index(tmp_path)

    summary = facetracks.index(source_directory / "talk.mp4", index_directory, facetracks.Settings(chunk_seconds=2))

    assert [state.value for state in summary.states.values()] == ["outdated"]
    assert (summary.videos, summary.tracks) == (1, 3)


@pytest.mark.parametrize("keeps_modification_time", [True, False])
def test_moved_file_keeps_id_rows_and_metadata(tmp_path, keeps_modification_time):
    index_directory = shutil.copytree(RELEASE_DIRECTORY / "index", tmp_path / "index")
    source_directory = shutil.copytree(RELEASE_DIRECTORY / "news", tmp_path / "moved", copy_function=shutil.copy)
    if keeps_modification_time:
        os.utime(source_directory / "talk.mp4", (SOURCE_MODIFICATION_TIME, SOURCE_MODIFICATION_TIME))
    expected = read_tables(index_directory)

    summary = facetracks.index(source_directory / "talk.mp4", index_directory)

    assert [state.value for state in summary.states.values()] == ["moved"]
    assert read_tables(index_directory) | {"videos": None} == expected | {"videos": None}
    rows = facetracks.Index(index_directory).sql("SELECT DISTINCT video_id, path, channel FROM appearances").to_pylist()
    video_id = compute_digest("/archive/news/talk.mp4")
    assert rows == [{"video_id": video_id, "path": str(source_directory / "talk.mp4"), "channel": "One"}]


def test_copied_file_is_counted_once(tmp_path):
    source_directory, index_directory = copy_release_index(tmp_path)
    copy_path = shutil.copy(source_directory / "talk.mp4", tmp_path / "copy.mp4")

    summary = facetracks.index(copy_path, index_directory)

    assert [state.value for state in summary.states.values()] == ["copy"]
    assert len(read_tables(index_directory)["faces"]) == 150


def test_failed_file_keeps_metadata_when_it_is_repaired(tmp_path):
    source_directory, index_directory = copy_release_index(tmp_path)
    (tmp_path / "sheet.csv").write_text("file,channel\nempty.mp4,Two\n")
    facetracks.index([], index_directory, metadata=tmp_path / "sheet.csv")
    write_video(source_directory / "empty.mp4", [render_scene(("admiral", 240, 130, 100))] * 10)

    assert facetracks.index(source_directory, index_directory).ok

    rows = facetracks.Index(index_directory).sql("SELECT DISTINCT name, channel FROM appearances ORDER BY name")
    assert [tuple(row.values()) for row in rows.to_pylist()] == [("empty.mp4", "Two"), ("talk.mp4", "One")]
    assert len(read_tables(index_directory)["videos"]) == 2


def test_stream_is_removed_from_every_table(tmp_path):
    index_directory = shutil.copytree(RELEASE_DIRECTORY / "live_index", tmp_path / "index")
    (video,) = read_tables(index_directory)["videos"]

    assert facetracks.remove(index_directory, missing=True) == []
    assert facetracks.remove(index_directory, video["path"]) == [(video["video_id"], video["path"])]

    assert list(index_directory.rglob("*.parquet")) == []


def test_report_hides_a_password_in_a_stored_stream_path(tmp_path):
    index_directory = shutil.copytree(RELEASE_DIRECTORY / "live_index", tmp_path / "index")
    (marker,) = index_directory.glob("videos/*")
    pq.write_table(pq.read_table(marker).set_column(1, "path", [["http://tv.example/USER/PASSWORD/a.m3u8"]]), marker)

    facetracks.report(index_directory, tmp_path / "report")

    text = "".join(path.read_text() for path in tmp_path.glob("report/data/*"))
    assert ("tv.example" in text, "PASSWORD" in text) == (True, False)


def test_export_reuses_the_clips_of_a_corpus(tmp_path):
    corpus_directory = shutil.copytree(RELEASE_DIRECTORY / "corpus", tmp_path / "corpus")
    stored_clips = pq.read_table(corpus_directory / "clips" / "clips.parquet")
    options = facetracks.ExportOptions("av-hubert", min_confidence=0.5)

    result = facetracks.export(RELEASE_DIRECTORY / "index", corpus_directory, options)

    assert (result.reused, result.failed) == (1, [])
    assert result.clips.select(stored_clips.column_names).to_pylist() == stored_clips.to_pylist()
    assert (corpus_directory / "label.list").read_text() == "good evening here is the news\n"


@pytest.mark.parametrize("method", EXPECTED_FACES)
def test_user_model_detects_the_same_face(method):
    image = render_scene(("admiral", 240, 130, 100))
    model_path = RELEASE_DIRECTORY / "models" / f"{method}.npz"

    faces = facetracks.find_faces(image, model=model_path, min_face=60, min_score=0.05)

    assert faces.to_pylist()[0] == pytest.approx(EXPECTED_FACES[method], abs=0.5)


@pytest.mark.parametrize("method", EXPECTED_FACES)
def test_user_model_is_saved_with_the_same_keys_and_values(method):
    data = (RELEASE_DIRECTORY / "models" / f"{method}.npz").read_bytes()

    saved_data = serialize_model(deserialize_model(data))

    np.testing.assert_equal(dict(np.load(io.BytesIO(saved_data))), dict(np.load(io.BytesIO(data))))


def test_old_and_new_files_are_queried_together(tmp_path):
    source_directory, index_directory = copy_release_index(tmp_path)
    write_video(source_directory / "new.mp4", [render_scene()] * 5)
    (source_directory / "new.srt").write_text("1\n00:00:00,000 --> 00:00:00,100\nHello\n")
    facetracks.index(source_directory / "new.mp4", index_directory)
    index = facetracks.Index(index_directory)

    assert index.sql("SELECT sound_channels FROM videos").to_pydict() == {"sound_channels": [None] * 3}
    assert index.sql("SELECT confidence FROM captions").to_pydict() == {"confidence": [None] * 3}
