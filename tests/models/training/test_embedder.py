import cv2
import numpy as np
import onnx
import torch

from facetracks.models.appearance.embedder import Embedder
from facetracks.models.training.embedder import __main__ as command
from facetracks.models.training.embedder.targets import compute_person_means
from tests.support.videos import TEST_FACES, render_scene, write_video


def write_teacher(path):
    """Write an ONNX model with a feature map of 7x7 cells, which a strided convolution reduces to a vector."""
    rng = np.random.default_rng(0)
    shapes = {"first": (8, 3, 16, 16), "second": (160, 8, 7, 7)}
    weights = [
        onnx.numpy_helper.from_array(rng.normal(0, 0.03, shape).astype("f4"), name) for name, shape in shapes.items()
    ]
    nodes = [
        onnx.helper.make_node("Conv", ["x", "first"], ["features"], strides=[16, 16]),
        onnx.helper.make_node("Conv", ["features", "second"], ["vector"], strides=[7, 7]),
        onnx.helper.make_node("Flatten", ["vector"], ["y"]),
    ]
    input_info = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 112, 112])
    graph = onnx.helper.make_graph(nodes, "teacher", [input_info], [onnx.ValueInfoProto(name="y")], weights)
    path.parent.mkdir()
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8), path)


def test_train_embedder_writes_same_model_for_same_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_SOURCES", {"fairface": "portraits", "video": "videos"})
    monkeypatch.setattr(command, "_CALIBRATION_FACE_COUNT", 16)
    write_teacher(tmp_path / "models/edgeface_xs.onnx")
    for name in ("portraits", "videos"):
        (tmp_path / name).mkdir()
    for name in TEST_FACES:
        frame = render_scene((name, 240, 135, 130))
        cv2.imwrite(str(tmp_path / "portraits" / f"{name}.png"), frame[70:210, 170:310, ::-1])
        write_video(tmp_path / "videos" / f"{name}.mp4", [frame] * 13)

    for name in ("first", "second"):
        command.train_embedder(tmp_path, tmp_path / f"{name}.onnx", tmp_path / name, step_count=4, batch_size=8)

    model = (tmp_path / "first.onnx").read_bytes()
    assert model == (tmp_path / "second.onnx").read_bytes()
    assert [len(np.load(tmp_path / f"first/faces-{name}.npz")["sizes"]) for name in command._SOURCES] == [2, 4]
    embedder = Embedder(model)
    assert np.isfinite(embedder.embed_faces(np.zeros((1, embedder.input_size, embedder.input_size, 3), "u1"))).all()


def test_compute_person_means_averages_only_similar_faces_of_one_group():
    embeddings = torch.tensor([[1.0, 0, 0], [0.6, 0.8, 0], [0, 0, 1], [1, 0, 0]])

    means = compute_person_means(embeddings, torch.tensor([0, 0, 0, 1]))

    pair_mean = [2 / 5**0.5, 1 / 5**0.5, 0]
    np.testing.assert_allclose(means, [pair_mean, pair_mean, [0, 0, 1], [1, 0, 0]], atol=1e-6)
