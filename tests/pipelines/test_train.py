"""`train`, and the use of trained models and baseline methods by `evaluate`, `detect` and `index`."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import facetracks
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.model_loader import load_model
from tests.support.commands import get_frame_ranges, index_in_process, read_tables, run_command
from tests.support.videos import load_background, render_scene, write_video

BACKGROUNDS = ("rocket.jpg", "coffee.png", "motorcycle_left.png")


@pytest.fixture(scope="module")
def labeled_directory(tmp_path_factory):
    """Twelve images of one face each, labeled by the default model, and three without faces.

    The even-numbered images show the astronaut, and the odd-numbered ones the admiral.
    """
    directory = tmp_path_factory.mktemp("labeled")
    rng = np.random.default_rng(0)
    for index in range(12):
        person = ("astronaut", "admiral")[index % 2]
        x, y, height = rng.uniform([100, 100, 70], [380, 170, 110])
        rgb = render_scene((person, x, y, height), background=BACKGROUNDS[index % 3])
        cv2.imwrite(str(directory / f"{index}.png"), rgb[..., ::-1])
    for background in BACKGROUNDS:
        cv2.imwrite(str(directory / background), load_background(background)[..., ::-1])
    facetracks.detect(directory).write_csv(directory / "faces.csv")
    return directory


@pytest.fixture(scope="module")
def gmm_training(labeled_directory, tmp_path_factory):
    """The path of a `gmm-ts` model that the command trained, and the completed process."""
    model_path = tmp_path_factory.mktemp("model") / "custom.npz"
    return model_path, run_command("train", labeled_directory, "--method", "gmm-ts", "--output", model_path)


@pytest.fixture
def gmm_model_path(gmm_training):
    model_path, _ = gmm_training
    return model_path


def load_model_file(path):
    return load_model(facetracks.Settings(model=path))


@pytest.mark.parametrize("method", ["lda", "gmm-st", "ibm-rounds", "euclidean", "hos", "hmm"])
def test_train_baseline_fits_training_images(labeled_directory, tmp_path, method):
    fractions = []

    trained = facetracks.train(labeled_directory, tmp_path / "m.npz", method=method, progress=fractions.append)

    assert (trained.method, trained.images, trained.faces, trained.failed) == (method, 15, 12, [])
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    evaluation = facetracks.evaluate(labeled_directory, model=tmp_path / "m.npz", min_face=50)
    assert evaluation.accuracy > (0.3 if method in ("lda", "hmm") else 0.7)


def test_train_command_warns_about_small_dataset(gmm_training):
    _, result = gmm_training

    assert result.returncode == 0
    assert result.stderr == "Trained on only 12 faces: evaluate the model on held-out images.\n"


def test_train_is_reproducible(labeled_directory, gmm_model_path, tmp_path):
    facetracks.train(labeled_directory, tmp_path / "second.npz", method="gmm-ts")

    first_means = load_model_file(gmm_model_path).classifier.rounds[0].means
    second_means = load_model_file(tmp_path / "second.npz").classifier.rounds[0].means
    np.testing.assert_allclose(first_means, second_means, atol=1e-3)


def test_evaluate_command_compares_method_with_trained_model(labeled_directory, gmm_model_path, tmp_path):
    options = ("--method", "default", "--model", gmm_model_path, "--min-face", 50)

    result = run_command("evaluate", labeled_directory, *options, "--output", tmp_path / "curve.png")

    _, _, default_row, model_row = result.stdout.splitlines()
    assert default_row.split() == ["default", "1.000", "1.000", "0", "1.000"]
    assert model_row.startswith("custom.npz")
    assert cv2.imread(str(tmp_path / "curve.png")).std() > 10


def test_detect_command_accepts_trained_model(labeled_directory, gmm_model_path, tmp_path):
    image_path = labeled_directory / "0.png"

    result = run_command("detect", image_path, "--model", gmm_model_path, "--output", tmp_path / "f.csv")

    assert result.returncode == 0


def test_detect_command_rejects_model_of_other_method(labeled_directory, gmm_model_path, tmp_path):
    options = ("--model", gmm_model_path, "--method", "hos")

    result = run_command("detect", labeled_directory, *options, "--output", tmp_path / "f.csv")

    assert result.returncode == 2
    assert "is a model for the method gmm-ts, not hos" in result.stderr


def test_index_command_accepts_trained_model(sample_video, gmm_model_path, tmp_path):
    options = ("--model", gmm_model_path, "--min-face", 0.2)

    result = run_command("index", sample_video, *options, "--output", tmp_path / "index")

    assert result.returncode == 0
    assert "+" in read_tables(tmp_path / "index")["videos"][0]["model"]


@pytest.mark.parametrize("method", ["ibm", "hos"])
def test_index_with_baseline_uses_mean_landmark_positions(tmp_path, method):
    frames = [render_scene(("admiral", 200 + index, 130, 110)) for index in range(40)]

    tables = index_in_process(write_video(tmp_path / "clip.mp4", frames), method=method, min_face=0.3)

    assert tables["videos"][0]["model"].startswith(f"{method}-")
    assert get_frame_ranges(tables["tracks"]) == [(0, 40)]
    for face in tables["faces"]:
        assert face["x"] + face["w"] / 2 == pytest.approx(200 + face["frame"], abs=8)
    assert np.ptp([(face["nose_y"] - face["y"]) / face["h"] for face in tables["faces"]]) < 0.01


def test_fine_tuning_removes_false_positives_and_keeps_true_positives(labeled_directory, tmp_path):
    header, *rows = (labeled_directory / "faces.csv").read_text().splitlines()
    admiral_rows = [row for row in rows if int(Path(row.split(",")[0]).stem) % 2]
    labels_path = tmp_path / "admirals.csv"
    labels_path.write_text("\n".join([header, *admiral_rows]))
    model_path = tmp_path / "m.npz"
    assert facetracks.evaluate(labeled_directory, labels=labels_path, min_face=50).false_alarms == 6

    result = run_command("train", labeled_directory, "--output", model_path, "--labels", labels_path, "--effort", 0.5)

    assert (result.returncode, result.stderr) == (0, "")
    evaluation = facetracks.evaluate(labeled_directory, model=model_path, labels=labels_path, min_face=50)
    assert (evaluation.found, evaluation.false_alarms) == (6, 0)


@pytest.fixture
def blue_skin_directory(labeled_directory, tmp_path):
    """The face images of `labeled_directory` with red and blue swapped, without a labels file."""
    directory = tmp_path / "blue"
    directory.mkdir()
    for path in labeled_directory.glob("[0-9]*.png"):
        cv2.imwrite(str(directory / path.name), cv2.imread(str(path))[..., ::-1])
    return directory


def test_skin_only_adapts_baseline_to_camera(labeled_directory, blue_skin_directory, tmp_path):
    labels_path = labeled_directory / "faces.csv"
    model_path = tmp_path / "ibm.npz"

    facetracks.train(blue_skin_directory, model_path, method="ibm", skin_only=True, labels=labels_path)

    assert facetracks.evaluate(blue_skin_directory, method="ibm", min_face=50, labels=labels_path).accuracy < 0.2
    assert facetracks.evaluate(blue_skin_directory, model=model_path, min_face=50, labels=labels_path).accuracy > 0.7


def test_skin_only_keeps_networks_of_default_model(labeled_directory, blue_skin_directory, tmp_path):
    model_path = tmp_path / "default.npz"

    facetracks.train(blue_skin_directory, model_path, skin_only=True, labels=labeled_directory / "faces.csv")

    bundled_model = load_model(facetracks.Settings())
    trained_model = load_model_file(model_path)
    assert trained_model.refinement_network == bundled_model.refinement_network
    assert trained_model.skin.mean[0] > 0 > bundled_model.skin.mean[0]


def test_skin_only_rejects_method_without_skin_model(labeled_directory, tmp_path):
    with pytest.raises(UsageError, match="no skin model"):
        facetracks.train(labeled_directory, tmp_path / "m.npz", method="hos", skin_only=True)


@pytest.mark.parametrize("options", [{"skin_only": True}, {"method": "gmm-ts"}])
def test_train_rejects_gray_images_for_skin_model(labeled_directory, tmp_path, options):
    for path in labeled_directory.glob("[0-9]*.png"):
        cv2.imwrite(str(tmp_path / path.name), cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))

    with pytest.raises(UsageError, match="gray"):
        facetracks.train(tmp_path, tmp_path / "m.npz", labels=labeled_directory / "faces.csv", **options)


def test_train_reports_too_few_faces_with_unreadable_image(tmp_path):
    (tmp_path / "a.jpg").write_text("junk")
    (tmp_path / "faces.csv").write_text("image,x,y,w,h\na.jpg,1,1,50,50")

    with pytest.raises(UsageError, match=r"requires 5 faces .* got 0; .*a\.jpg: not an image"):
        facetracks.train(tmp_path, tmp_path / "m.npz", method="lda")


def test_train_rejects_images_without_background(tmp_path):
    rows = ["image,x,y,w,h"]
    for index in range(5):
        cv2.imwrite(str(tmp_path / f"{index}.png"), load_background()[index : index + 18, :18])
        rows.append(f"{index}.png,0,0,18,18")
    (tmp_path / "faces.csv").write_text("\n".join(rows))

    with pytest.raises(UsageError, match="no background"):
        facetracks.train(tmp_path, tmp_path / "m.npz", method="lda")
