"""The commands about identities, with the bundled embedder on the two people of `sample_index`."""

import csv
import io
import shutil

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

import facetracks
from facetracks.pipelines.cli.main import create_app
from tests.support.identities import Track, identify_in_process, read_by_video, write_pattern_embedder, write_video_rows
from tests.support.videos import load_background, load_test_face, render_scene

pytestmark = pytest.mark.usefixtures("shared_pool")


@pytest.fixture(autouse=True)
def use_shared_pool(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 1)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    images = {
        "people/Guest/1.jpg": load_test_face("admiral"),
        "people/Host/studio/1.png": load_test_face("astronaut"),
        "people/Nobody/empty.jpg": load_background("coffee.png"),
        "pair.jpg": render_scene(("astronaut", 120, 130, 100), ("admiral", 350, 130, 90)),
        "distant.jpg": np.pad(render_scene(("admiral", 200, 130, 45)), ((0, 0), (0, 1100), (0, 0))),
    }
    for name, rgb in images.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / name), rgb[..., ::-1])
    return directory


@pytest.fixture
def index(sample_index, tmp_path):
    directory = shutil.copytree(sample_index, tmp_path / "index")
    identify_in_process(directory)
    return directory


def invoke(*arguments):
    return CliRunner().invoke(create_app(), list(map(str, arguments)))


def test_find_lists_one_person_in_every_video_best_first(index, photos):
    result = invoke("find", index, photos / "people/Guest/1.jpg", "--format", "csv")

    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert result.exit_code == 0
    assert sorted(row["start_timecode"] for row in rows) == ["00:00:00:00", "00:00:02:10", "00:00:04:00"]
    similarities = [float(row["similarity"]) for row in rows]
    assert similarities == sorted(similarities, reverse=True)
    selected_face = facetracks.find(index, photos / "pair.jpg", face=2)
    assert set(selected_face.appearances["identity_id"].to_pylist()) == {int(row["identity_id"]) for row in rows}


def test_find_accepts_distant_face(index, photos):
    assert len(facetracks.find(index, photos / "distant.jpg").appearances) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pair.jpg", "it shows 2 faces"),
        ("people/Nobody/empty.jpg", "no face was found"),
        ("missing.jpg", "No such file"),
    ],
)
def test_find_names_unusable_photo(index, photos, name, message):
    result = invoke("find", index, photos / name)

    assert result.exit_code == 1
    assert result.stderr.startswith(f"error: {photos / name}: {message}")


def test_find_says_that_nobody_matches_and_that_videos_are_unsearched(tmp_path, photos):
    write_video_rows(tmp_path, 1, [Track("a")])
    assert "run `facetracks identify` first" in invoke("find", tmp_path, photos / "people/Guest").stderr
    identify_in_process(tmp_path)
    write_video_rows(tmp_path, 2, [Track("a")])

    result = invoke("find", tmp_path, photos / "people/Guest")

    assert (result.exit_code, result.stdout) == (0, "Nobody in the index matches.\n")
    assert "1 video not searched" in result.stderr


def test_label_from_photos_names_identities_for_queries_and_exports(index, photos, tmp_path):
    result = invoke("label", index, "--photos", photos / "people")

    assert result.exit_code == 1
    assert "(Guest): 3 tracks in 2 videos" in result.stdout
    assert "Nobody: not applied: no usable photo" in result.stdout
    assert "Host" in invoke("label", index).stdout
    assert (
        invoke("export", index, "--format", "csv", "--identity", "guest", "--output", tmp_path / "csv").exit_code == 0
    )
    assert len((tmp_path / "csv" / "tracks.csv").read_text().splitlines()) == 1 + 3
    corpus = facetracks.export(index, tmp_path / "corpus", facetracks.ExportOptions("lhotse"), dry_run=True)
    columns = ["video_id", "track_id", "identity_id"]
    clip_rows = corpus.clips.select(columns).drop_null().to_pylist()
    assert clip_rows
    assert all(row in facetracks.Index(index).table("identities").select(columns).to_pylist() for row in clip_rows)


def test_label_from_photos_skips_identity_that_two_names_match(index, photos, tmp_path):
    for name in ("First", "Second"):
        shutil.copytree(photos / "people/Guest", tmp_path / "people" / name)
    (tmp_path / "people/Third").mkdir()
    (tmp_path / "people/Third/portrait.pdf").write_bytes(b"%PDF")

    result = facetracks.label(index, photos=tmp_path / "people")

    assert not result.identities
    assert "but so does 'Second'" in dict(result.unmatched)["First"]
    assert dict(result.unmatched)["Third"] == "no usable photo"


def test_find_refuses_embeddings_of_other_bundled_model_until_identify_replaces_them(tmp_path, photos, monkeypatch):
    write_video_rows(tmp_path, 1, [Track("a")])
    with monkeypatch.context() as patch:
        old_model = write_pattern_embedder(tmp_path / "old.onnx")
        patch.setattr("facetracks.transforms.core.model_loader.EMBEDDER_PATH", old_model)
        identify_in_process(tmp_path)
    facetracks.label(tmp_path, 1, name="Guest")

    assert "from another release" in invoke("find", tmp_path, photos / "people/Guest").stderr
    identify_in_process(tmp_path)
    assert invoke("find", tmp_path, photos / "people/Guest").exit_code == 0
    assert read_by_video(tmp_path, "person_name") == {1: ["Guest"]}
