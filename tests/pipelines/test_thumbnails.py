"""The `thumbnails` command."""

import cv2

import facetracks


def test_thumbnails_writes_selected_images_and_deletes_stale_ones(sample_index, tmp_path):
    stored = facetracks.Index(sample_index).table("thumbnails").to_pylist()

    rows = facetracks.thumbnails(sample_index, tmp_path).to_pylist()

    written = {(row["video_id"], row["track_id"]): (tmp_path / row["file"]).read_bytes() for row in rows}
    assert written == {(row["video_id"], row["track_id"]): row["jpeg"] for row in stored}
    assert all(row["timecode"] == f"00:00:{row['frame'] // 25:02}:{row['frame'] % 25:02}" for row in rows)
    (tmp_path / "mine.jpg").touch()

    people = facetracks.thumbnails(sample_index, tmp_path, where="channel = '+One'", per_person=True).to_pylist()

    # The largest face of person 0, and the living face of person 1.
    assert [(row["person_id"], row["track_id"] < 3) for row in people] == [(0, True), (1, True), (2, False)]
    assert people[0]["track_id"] == 0
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "mine.jpg",
        "thumbnails.csv",
        *(row["file"] for row in people),
    }
    assert cv2.imread(str(tmp_path / people[0]["file"])).shape[2] == 3
