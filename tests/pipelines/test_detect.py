"""Face detection in still images: `detect` and `find_faces`."""

import csv
import io
import zipfile

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest

import facetracks
from facetracks.models.registry import GEOMETRY_NAMES, get_weights_path
from facetracks.transforms.core.errors import UsageError
from tests.support.commands import get_face_center, run_command
from tests.support.videos import TEST_FACES, load_background, load_package_image, load_test_face, render_scene

# The left eye, the right eye and the mouth. Model-labeled, and checked on enlargements.
EXPECTED_LANDMARKS = {
    "astronaut": [(203.5, 101.5), (247, 104), (223, 146)],
    "admiral": [(223, 193), (306, 190), (266, 278)],
}
EXIF_ROTATE_90_CLOCKWISE = 6


@pytest.mark.parametrize("person", TEST_FACES)
def test_find_faces_locates_landmarks(person):
    (face,) = facetracks.find_faces(load_test_face(person)).to_pylist()

    landmarks = [(face[f"{name}_x"], face[f"{name}_y"]) for name in ("left_eye", "right_eye", "mouth")]
    np.testing.assert_allclose(landmarks, EXPECTED_LANDMARKS[person], atol=0.04 * face["h"])
    assert face["score"] > 0.9


@pytest.mark.parametrize("file_name", ["coffee.png", "rocket.jpg", "page.png", "brick.png", "logo.png"])
def test_find_faces_returns_nothing_for_objects(file_name):
    assert len(facetracks.find_faces(load_package_image("scikit-image", f"skimage/data/{file_name}"))) == 0


@pytest.mark.parametrize(("face_height", "roll_degrees"), [(22, 0), (90, 25), (90, -25)])
def test_find_faces_detects_small_and_rotated_faces(face_height, roll_degrees):
    center = (240, 135)
    frame = render_scene(("astronaut", *center, face_height))
    height, width = frame.shape[:2]
    rotated_frame = cv2.warpAffine(frame, cv2.getRotationMatrix2D(center, roll_degrees, 1), (width, height))

    faces = facetracks.find_faces(rotated_frame).to_pylist()

    assert [get_face_center(face) for face in faces] == [pytest.approx(center, abs=8)]


def test_find_faces_rejects_wrong_dtype():
    with pytest.raises(UsageError, match="float64 of shape"):
        facetracks.find_faces(np.zeros((50, 50, 3)))


def replace_arrays(model_bytes, **arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **dict(np.load(io.BytesIO(model_bytes))) | arrays)
    return buffer.getvalue()


def create_zip_archive(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("method", "corrupt_model", "expected_cause"),
    [
        ("default", lambda data: b"", "empty"),
        ("default", lambda data: b"\x80\x04pickle", "not a NumPy archive"),
        ("default", lambda data: data[:5000], "zip"),
        ("default", lambda data: data[:9000] + bytes(64) + data[9064:], ""),
        ("default", lambda data: create_zip_archive(notes="hello"), "lacks"),
        ("default", lambda data: replace_arrays(data, version=3), "newer version of facetracks"),
        ("default", lambda data: replace_arrays(data, verifier=np.zeros(9, np.uint8)), ""),
        ("default", lambda data: replace_arrays(data, version=np.array([{}])), "pickle"),
        (
            "default",
            lambda data: replace_arrays(data, **{"rejector.weights": np.zeros(900, np.float32)}),
            "must have shape",
        ),
        (
            "ibm",
            lambda data: replace_arrays(data, **{"paper.template.mask": np.ones((5, 5), bool)}),
            "must have 154 columns",
        ),
        ("ibm", lambda data: replace_arrays(data, **{"paper.calibration": np.full(2, np.nan)}), "must be finite"),
    ],
)
def test_find_faces_reports_corrupt_model_file(tmp_path, method, corrupt_model, expected_cause):
    model_path = tmp_path / "m.npz"
    model_path.write_bytes(corrupt_model(get_weights_path(method).read_bytes()))

    with pytest.raises(ValueError, match=rf"m\.npz: not a usable model: .*{expected_cause}"):
        facetracks.find_faces(load_background(), model=model_path)


def test_detect_matches_find_faces(tmp_path):
    frame = render_scene(("astronaut", 130, 100, 80), ("admiral", 350, 150, 50))
    PIL.Image.fromarray(frame).save(tmp_path / "two.png")

    detections = facetracks.detect(tmp_path)

    assert (detections.images, detections.failed, len(detections.faces)) == (1, [], 2)
    assert detections.faces.drop_columns("image").equals(facetracks.find_faces(frame))


def test_detect_rejects_oversized_image(tmp_path):
    PIL.Image.new("1", (12_000, 12_000)).save(tmp_path / "huge.png")

    ((_, reason),) = facetracks.detect(tmp_path).failed

    assert "120 megapixels" in reason


def test_detect_command_reads_common_formats_and_reports_unusable_files(tmp_path):
    image = PIL.Image.fromarray(render_scene(("astronaut", 130, 100, 80)))
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = EXIF_ROTATE_90_CLOCKWISE
    image.rotate(90, expand=True).save(tmp_path / "phone.JPG", exif=exif)
    image.convert("L").save(tmp_path / "gray, é.png")
    image.convert("RGBA").save(tmp_path / "=1+1.png")
    image.convert("CMYK").save(tmp_path / "print.jpg")
    cv2.imwrite(str(tmp_path / "16-bit.tif"), np.array(image)[..., ::-1].astype(np.uint16) * 257)
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.png").write_text("not an image")
    (tmp_path / "notes.txt").write_text("skipped")

    result = run_command("detect", "*.*", "missing.png", "--output", "faces.csv", cwd=tmp_path)

    assert result.returncode == 1
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == ["empty.jpg", "text.png", "missing.png"]
    rows = list(csv.DictReader((tmp_path / "faces.csv").read_text(encoding="utf-8").splitlines()))
    assert list(rows[0]) == ["image", "score", *GEOMETRY_NAMES]
    expected_names = ["./=1+1.png", "16-bit.tif", "gray, é.png", "phone.JPG", "print.jpg"]
    assert sorted(row["image"] for row in rows) == expected_names
    for row in rows:
        assert get_face_center({name: float(row[name]) for name in "xywh"}) == pytest.approx((130, 100), abs=8)


def test_detect_command_does_not_overwrite_image(tmp_path):
    image_path = tmp_path / "image.jpg"
    PIL.Image.fromarray(render_scene()).save(image_path)
    original_bytes = image_path.read_bytes()

    result = run_command("detect", tmp_path, "--output", image_path)

    assert result.returncode == 2
    assert image_path.read_bytes() == original_bytes


def test_detect_command_does_not_overwrite_labels_file(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), render_scene(("astronaut", 240, 135, 100)))
    labels_text = "image,x,y,w,h\na.png,1,2,30,40\n"
    (tmp_path / "faces.csv").write_text(labels_text)

    result = run_command("detect", tmp_path / "a.png", "--output", tmp_path / "faces.csv")

    assert result.returncode == 2
    assert (tmp_path / "faces.csv").read_text() == labels_text


def test_detect_command_overwrites_own_output(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), render_scene(("astronaut", 240, 135, 100)))

    results = [run_command("detect", tmp_path / "a.png", "--output", tmp_path / "detections.csv") for _ in range(2)]

    assert [result.returncode for result in results] == [0, 0]
