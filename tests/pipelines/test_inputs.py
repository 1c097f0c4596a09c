"""Inputs that are symbolic links, or objects in a store with the permission and upload rules of AWS."""

import pytest

import facetracks
from facetracks.pipelines.inputs import expand_inputs, list_images
from facetracks.transforms.captions.sidecar import find_sidecar_files, read_transcript
from facetracks.transforms.tables.schemas import read_parquet
from tests.support.commands import read_tables
from tests.support.corpora import SRT_TEXT
from tests.support.videos import render_scene, write_video

DENIED = 403, "AccessDenied"


def test_expand_inputs_keeps_link_and_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").touch()
    (tmp_path / "link.png").symlink_to("a.png")

    assert expand_inputs(["a.png", "link.png", tmp_path], bool) == (["a.png", "link.png"], set())
    assert list_images(tmp_path) == [str(tmp_path / "a.png")]


@pytest.mark.parametrize("url", ["s3://news", "s3://news/in", "s3://news/in/", "s3://news/in/*.ts"])
def test_expand_inputs_reports_failed_listing(mock_s3, url):
    mock_s3.listing_error = 400, "InvalidRequest"

    with pytest.raises(OSError, match="InvalidRequest"):
        expand_inputs(url, bool)


def test_expand_inputs_does_not_report_a_denied_directory_as_missing(mock_s3):
    mock_s3.listing_error = 403, "Forbidden"  # unlike AWS, this store answers 404 for a missing object

    assert expand_inputs("s3://news/missing.ts", bool) == (["s3://news/missing.ts"], set())
    for url in ("s3://news/in/", "s3://news/in/*.ts"):
        with pytest.raises(PermissionError):
            expand_inputs(url, bool)


def test_denied_object_fails_alone_and_named_objects_need_no_listing(mock_s3, tmp_path):
    video = write_video(tmp_path / "a.mp4", [render_scene()] * 12).read_bytes()
    mock_s3.objects = {"in/a[1].mp4": video, "in/a[1].srt": SRT_TEXT.encode(), "in/b.mp4": b"b", "in/c.bin": b"c"}
    mock_s3.denied_keys = {"in/b.mp4", "in/c.bin"}
    named_urls = ["s3://news/in/a[1].mp4", "s3://news/in/b.mp4", "s3://news/in/c.bin"]

    for name, inputs, listing_error in ("listed", "s3://news/in/", None), ("named", named_urls, DENIED):
        mock_s3.listing_error = listing_error
        summary = facetracks.index(inputs, tmp_path / name, processes=1, beam_arguments=mock_s3.arguments)

        assert sorted(path for path, _ in summary.failed) == named_urls[1:]
        assert all("Permission denied" in reason for _, reason in summary.failed)
        assert len(read_tables(tmp_path / name)["captions"]) == 2


def test_captions_are_kept_without_a_listing(mock_s3, tmp_path):
    video = write_video(tmp_path / "a.mp4", [render_scene()] * 12).read_bytes()
    mock_s3.objects = {"a.mp4": video, "a.fr.srt": SRT_TEXT.encode(), "a.mp4.srt": SRT_TEXT.encode()}

    for mock_s3.listing_error in (None, DENIED):
        facetracks.index("s3://news/a.mp4", tmp_path / "index", processes=1, beam_arguments=mock_s3.arguments)

        assert {row["source"] for row in read_tables(tmp_path / "index")["captions"]} == {"a.fr.srt", "a.mp4.srt"}


def test_find_sidecar_files_reports_failed_listing(mock_s3):
    mock_s3.listing_error = 400, "InvalidRequest"

    (file,) = find_sidecar_files("s3://news/a.mp4")

    with pytest.raises(OSError, match=r"cannot list the caption files: .*InvalidRequest"):
        read_transcript(file)


def test_export_writes_empty_files_to_s3(mock_s3, sample_index):
    options = facetracks.ExportOptions("av-hubert", split=(1, 0, 0), speaking_only=False)

    result = facetracks.export(sample_index, "s3://news/c[1]/", options, processes=1, beam_arguments=mock_s3.arguments)

    assert mock_s3.objects["c[1]/data/valid.wrd"] == b""
    assert "exported" in result.clips["status"].to_pylist()
    assert read_parquet("s3://news/c[1]/clips/clips.parquet").num_rows == result.clips.num_rows
