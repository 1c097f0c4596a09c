"""The annotation formats of the `export` command, read back with other tools' parsers."""

import csv

import av
import motmetrics
import numpy as np
import pandas as pd
import pytest
import webvtt

import facetracks
from tests.support.commands import run_command
from tests.support.videos import HEIGHT, WIDTH, render_scene, write_video

VIDEO_CONDITION = "name LIKE '=%'"  # Selects the video of `sample_index` that has audio and captions.
AVA_LABEL_COLUMN = 6
AVA_ENTITY_COLUMN = 7
AVA_COLUMNS = ["video_id", "time", "x1", "y1", "x2", "y2", "label", "entity_id"]


@pytest.fixture
def expected_faces(sample_index):
    sql = f"FROM sightings WHERE {VIDEO_CONDITION} ORDER BY frame, track_id"
    return facetracks.Index(sample_index).sql(sql).to_pandas()


def export_annotations(index_directory, output_directory, format):
    """Run the command, and return the paths of the files that it wrote."""
    result = run_command(
        "export", index_directory, "--format", format, "--output", output_directory, "--where", VIDEO_CONDITION
    )
    assert (result.returncode, result.stderr) == (0, "")
    return sorted(output_directory.glob("[!.]*"))


def read_mono_samples(path):
    resampler = av.AudioResampler("flt", "mono", 8000)
    with av.open(path) as container:
        frames = [resampled for frame in container.decode(audio=0) for resampled in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def test_mot_export_matches_faces(sample_index, expected_faces, tmp_path):
    (path,) = export_annotations(sample_index, tmp_path, "mot")

    rows = motmetrics.io.loadtxt(path, fmt="mot15-2D").reset_index()
    np.testing.assert_array_equal(rows[["FrameId", "Id"]], expected_faces[["frame", "track_id"]] + 1)
    np.testing.assert_allclose(rows[["X", "Y", "Width", "Height"]], expected_faces[["x", "y", "w", "h"]])


def test_ava_export_has_normalized_boxes_and_speech_labels(sample_index, expected_faces, tmp_path):
    path, _ = export_annotations(sample_index, tmp_path, "ava")

    rows = list(csv.reader(path.read_text().splitlines()))
    assert len(rows) == len(expected_faces)
    assert len({row[AVA_ENTITY_COLUMN] for row in rows}) == 5
    face = expected_faces.iloc[0]
    expected_corners = [face.x / WIDTH, face.y / HEIGHT, (face.x + face.w) / WIDTH, (face.y + face.h) / HEIGHT]
    time_and_corners = [float(value) for value in rows[0][1:AVA_LABEL_COLUMN]]
    assert time_and_corners == pytest.approx([0, *expected_corners], abs=1e-4)
    assert rows[50][AVA_LABEL_COLUMN] == "SPEAKING_AUDIBLE"
    assert rows[-1][AVA_LABEL_COLUMN] == "NOT_SPEAKING"


def test_ava_export_follows_rules_of_official_scorer(sample_index, expected_faces, tmp_path):
    result = facetracks.convert(sample_index, tmp_path, "ava")

    ground_truth = pd.read_csv(tmp_path / "scorer/groundtruth.csv", header=None, names=AVA_COLUMNS)
    predictions = pd.read_csv(tmp_path / "scorer/predictions.csv", header=None, names=[*AVA_COLUMNS, "score"])
    assert list(predictions["label"].unique()) == ["SPEAKING_AUDIBLE"]
    assert not predictions.duplicated(["time", "entity_id"]).any()
    rows = ground_truth.merge(predictions.drop(columns="label"), validate="1:1")
    assert len(rows) == len(ground_truth) == predictions["score"].count() == len(expected_faces)
    assert rows["score"][rows["label"] == "NOT_SPEAKING"].max() <= rows["score"][rows["label"] != "NOT_SPEAKING"].min()
    assert [path.rpartition("/")[2] for path in result.skipped] == ["programme.mpg"], "it has no audio"
    assert not list(tmp_path.glob("programme*"))


def test_vtt_export_labels_speakers_and_photos(sample_index, tmp_path):
    (path,) = export_annotations(sample_index, tmp_path, "vtt")

    cues = [(cue.start, cue.end, cue.text) for cue in webvtt.read(path)]
    assert cues[0] == ("00:00:00.000", "00:00:04.000", "Person 0 (speaks)")
    assert sorted(cues[3:]) == [("00:00:06.000", "00:00:08.000", f"Person {number} (photo)") for number in (1, 2)]


def test_vtt_export_applies_start_time_and_deletes_stale_files(sample_index, tmp_path):
    frames = [render_scene(("admiral", 240, 130, 90))] * 25
    video_path = write_video(tmp_path / "late.mkv", frames, timestamps=range(250, 275))
    facetracks.index(video_path, tmp_path / "index")
    facetracks.convert(sample_index, tmp_path / "out", "vtt")

    (path,) = facetracks.convert(tmp_path / "index", tmp_path / "out", "vtt").files

    assert [(cue.start, cue.end) for cue in webvtt.read(path)] == [("00:00:10.000", "00:00:11.000")]
    assert len(list(tmp_path.glob("out/*.vtt"))) == 1


def test_csv_export_escapes_formulas_and_reserves_directory(sample_index, expected_faces, tmp_path):
    paths = export_annotations(sample_index, tmp_path, "csv")
    other_format_result = run_command("export", sample_index, "--format", "mot", "--output", tmp_path)

    tables = {path.stem: list(csv.DictReader(path.read_text().splitlines(keepends=True))) for path in paths}
    assert (len(tables["faces"]), len(tables["tracks"]), len(tables["videos"])) == (len(expected_faces), 5, 1)
    assert tables["videos"][0]["channel"] == "'+One"
    assert tables["captions"][1]["text"] == "'=1+1"
    assert "is in use" in other_format_result.stderr


def test_annotation_format_rejects_corpus_option_but_not_verbose(sample_index, tmp_path):
    result = run_command(
        "export", sample_index, "--format", "csv", "--output", tmp_path, "--verbose", "--split", "1,1,1"
    )

    assert result.returncode == 2
    assert "error: --split cannot be used with --format csv" in result.stderr


def test_overlay_export_draws_speaker_and_keeps_audio(sample_index, expected_faces, tmp_path):
    (path,) = export_annotations(sample_index, tmp_path, "overlay")

    with av.open(path) as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(200) / 25, abs=1e-3)
    for face in expected_faces.iloc[40:60].itertuples():
        pixels = frames[face.frame].to_ndarray(format="rgb24").astype(int)
        red, green, blue = pixels[round(face.y + face.h / 2), round(face.x)]
        assert green - max(red, blue) > 60, "a speaker's box must be green"
    actual_samples = read_mono_samples(path)[:60_000]
    source_samples = read_mono_samples(expected_faces.iloc[0].path)[:60_000]
    assert np.corrcoef(actual_samples, source_samples)[0, 1] > 0.9
