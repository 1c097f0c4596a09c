"""The labels file of `train` and `evaluate`."""

import pytest

from facetracks.models.arrays import BOX, EYES
from facetracks.models.labels import IGNORE, LANDMARK_WEIGHT
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.inputs.labels import read_labels

IMAGE_PATHS = ["/set/a/Café.jpg", "/set/a/b.jpg", "/set/c/b.jpg"]
EYES_HEADER = "image,left_eye_x,left_eye_y,right_eye_x,right_eye_y\n"


@pytest.fixture
def labels_path(tmp_path):
    return tmp_path / "faces.csv"


@pytest.mark.parametrize(
    "content",
    [
        "image,x,y,w,h\nCafé.jpg,1.5,2,30,40\n".encode(),
        "\ufeffFaces;\r\n\r\nImage; X;Y;W;H\r\nC:\\old\\a\\CAFÉ.JPG;1,5;2;30;40\r\n;;;;\r\nc/b.jpg;;;;\r\n".encode(),
        "h\tw\tnote\tFile name\ty\tx\tignore\n4E+1\t30.0\tdéjà vu\tCafé\t2\t1.5\tFALSE\n".encode("utf-16"),
        'image,x,y,w,h,,\n"a/Café.jpg","1,5",2,30,40,,\nCafé.jpg,1.5,2,30,40\n'.encode("cp1252"),
    ],
)
def test_read_labels_accepts_spreadsheet_exports(labels_path, content):
    labels_path.write_bytes(content)

    labels_by_image = read_labels(labels_path, "/set", IMAGE_PATHS)

    assert [labels[:, BOX].tolist() for labels in labels_by_image.values()] == [[[1.5, 2, 30, 40]], [], []]


@pytest.mark.parametrize(
    ("row", "expected_cause"),
    [
        ("a/b.jpg,1,two,3,4", "y must be a number"),
        ("a/b.jpg,1,2,3", "h is missing"),
        ("a/b.jpg,1,2,0,4", "greater than 0, got 0 and 4"),
        ("a/b.jpg,1,5,2,3,4", "more cells"),
        ('a/b.jpg,"1,234",2,3,4', "thousands"),
        ("a/b.jpg,0.1,0.2,0.3,0.4", "not a fraction"),
        ('a/b.jpg,1,2,3,"4\nc/b.jpg,1,2,3,4', "quote is not closed"),
        ("b.jpg,1,2,3,4", "matches 2 images"),
        ("d.jpg,1,2,3,4", "not in the directory"),
    ],
)
def test_read_labels_reports_line_of_invalid_row(labels_path, row, expected_cause):
    labels_path.write_text(f"image,x,y,w,h\n\nCafé.jpg,1,2,3,4\n{row}\n")

    with pytest.raises(UsageError, match=rf"faces\.csv: line 4: .*{expected_cause}"):
        read_labels(labels_path, "/set", IMAGE_PATHS)


def test_read_labels_removes_stale_prefix_and_orders_eyes(labels_path):
    labels_path.write_text(f"{EYES_HEADER}old/a.jpg,60,50,40,50\nold/sub/a.jpg,1,2,9,2")

    labels_by_image = read_labels(labels_path, "/new", ["/new/a.jpg", "/new/sub/a.jpg"])

    assert [labels[:, EYES].tolist() for labels in labels_by_image.values()] == [[[40, 50, 60, 50]], [[1, 2, 9, 2]]]


def test_read_labels_rejects_placeholder_eyes(labels_path):
    labels_path.write_text(f"{EYES_HEADER}a.jpg,-1,-1,-1,-1")

    with pytest.raises(UsageError, match="line 2"):
        read_labels(labels_path, "/new", ["/new/a.jpg"])


def test_read_labels_marks_ignored_faces_and_drops_empty_ones(labels_path):
    labels_path.write_text("image,x,y,w,h,ignore\na.jpg,1,2,30,40,\na.jpg,50,2,9,9,yes\na.jpg,70,2,0,0,1\n")

    labels_by_image = read_labels(labels_path, "/set", ["/set/a.jpg"])

    assert labels_by_image["/set/a.jpg"][:, LANDMARK_WEIGHT].tolist() == [1, IGNORE]
