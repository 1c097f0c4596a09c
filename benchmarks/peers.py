"""Decode a video on one thread, and optionally run another face detector on it. YuNet also takes still images.

The detectors receive frames of at most 360 lines. They write no tables, so the comparison favors them slightly.
This script does not import facetracks, since MediaPipe needs an older Python. It imports each library only when the
selected detector needs it, since start-up is timed.
"""

import argparse
import math
import os
from pathlib import Path

MAX_FRAME_HEIGHT = 360
YUNET_STRIDES = (8, 16, 32)
YUNET_MIN_SCORE = 0.6
YUNET_MAX_IOU = 0.3

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def create_yunet(weights_path, with_landmarks=False):
    """Return a function that runs YuNet on a BGR image, with ONNX Runtime, which is its fastest engine.

    The function returns a row per face, by descending score: x, y, width, height, the (x, y) of five landmarks if
    `with_landmarks` is set, and the score. The landmarks are the eyes, the nose and the mouth corners.
    """
    import cv2
    import numpy as np
    import onnxruntime

    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights_path, options)
    output_names = [output.name for output in session.get_outputs()]
    input_buffers = {}  # by image size; it holds only the latest

    def to_input_tensor(bgr):
        height, width, _ = bgr.shape
        if (height, width) not in input_buffers:
            alignment = max(YUNET_STRIDES)
            padded_size = [math.ceil(length / alignment) * alignment for length in (height, width)]
            input_buffers.clear()
            input_buffers[height, width] = np.zeros((1, 3, *padded_size), np.float32)
        tensor = input_buffers[height, width]
        tensor[0, :, :height, :width] = bgr.transpose(2, 0, 1)
        return tensor

    def decode_level(outputs, stride, input_width):
        scores = np.sqrt(outputs[f"cls_{stride}"][0, :, 0] * outputs[f"obj_{stride}"][0, :, 0])
        cell_indices = np.flatnonzero(scores > YUNET_MIN_SCORE)
        cell_rows, cell_columns = np.divmod(cell_indices, input_width // stride)
        cell_origins = np.column_stack([cell_columns, cell_rows])
        regressions = outputs[f"bbox_{stride}"][0, cell_indices]
        sizes = np.exp(regressions[:, 2:])
        geometry = [cell_origins + regressions[:, :2] - sizes / 2, sizes]
        if with_landmarks:
            geometry.append(outputs[f"kps_{stride}"][0, cell_indices] + np.tile(cell_origins, 5))
        return np.column_stack([np.hstack(geometry) * stride, scores[cell_indices]])

    def detect_faces(bgr):
        tensor = to_input_tensor(bgr)
        outputs = dict(zip(output_names, session.run(None, {"input": tensor})))
        rows = np.vstack([decode_level(outputs, stride, tensor.shape[-1]) for stride in YUNET_STRIDES])
        kept_indices = cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, -1].tolist(), 0, YUNET_MAX_IOU)
        return rows[list(kept_indices)]

    return detect_faces


def create_blazeface():
    """Return a function that runs short-range BlazeFace, from the wheel of MediaPipe 0.10.14, on an RGB image."""
    from mediapipe.python.solutions.face_detection import FaceDetection

    return FaceDetection(model_selection=0).process


def read_frames(video_path, pixel_format, should_convert):
    """Decode every frame. Yield the number and the scaled pixels of those whose number passes `should_convert`."""
    import av
    from av.video.reformatter import VideoReformatter

    reformatter = VideoReformatter()
    with av.open(str(video_path)) as container:
        stream = container.streams.video[0]
        stream.cctx.thread_count = 1
        aspect_ratio = stream.cctx.width * (stream.sample_aspect_ratio or 1) / stream.cctx.height
        height = min(stream.cctx.height, MAX_FRAME_HEIGHT)
        width = round(height * aspect_ratio)
        for frame_number, frame in enumerate(container.decode(stream)):
            if should_convert(frame_number):
                yield frame_number, reformatter.reformat(frame, width, height, pixel_format, threads=1).to_ndarray()


def detect_in_images(path, weights_path):
    """Run YuNet on an image, or on each image in a directory, at its original size."""
    import cv2

    detect_faces = create_yunet(weights_path)
    for image_path in sorted(path.iterdir()) if path.is_dir() else [path]:
        detect_faces(cv2.imread(str(image_path)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("decoding", "yunet", "yunet-fifth", "yunet-stills", "blazeface"))
    parser.add_argument("path", type=Path, help="a video, or for yunet-stills an image or a directory of images")
    parser.add_argument("yunet_weights", nargs="?")
    arguments = parser.parse_args()

    if arguments.peer == "yunet-stills":
        detect_in_images(arguments.path, arguments.yunet_weights)
        return
    if arguments.peer == "decoding":
        list(read_frames(arguments.path, None, lambda _: False))
        return
    if arguments.peer == "blazeface":
        detect_faces = create_blazeface()
        pixel_format = "rgb24"
    else:
        detect_faces = create_yunet(arguments.yunet_weights)
        pixel_format = "bgr24"
    frame_stride = 5 if arguments.peer == "yunet-fifth" else 1
    for _, pixels in read_frames(arguments.path, pixel_format, lambda number: number % frame_stride == 0):
        detect_faces(pixels)


if __name__ == "__main__":
    main()
