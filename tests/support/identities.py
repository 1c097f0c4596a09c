"""Indexes whose thumbnails are random patterns, one per person, and an embedder that tells the patterns apart."""

import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pyarrow as pa
from onnx import TensorProto, helper

import facetracks
from facetracks import SCHEMAS, Settings
from facetracks.transforms.identification.embedder_selection import select_embedder
from facetracks.transforms.identification.steps import embed_source, update_index
from facetracks.transforms.tables.catalog import load_catalog
from facetracks.transforms.tables.commit_log import get_marker_name, get_partition_name
from facetracks.transforms.tables.embeddings import retain_embeddings
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.indexed_source import create_commit_metadata
from facetracks.transforms.tables.schemas import serialize_table

FRAME_RATE = 10


class Track(NamedTuple):
    person: str  # "a+b" resembles both "a" and "b"
    start: float = 0.0
    end: float = 2.0
    x: float = 100.0
    height: float = 80.0
    speaking: float = 0.0
    person_id: int | None = None  # by default its own
    is_still: bool = False
    other_faces: tuple[str, ...] = ()


def get_video_id(number):
    return f"{number:016x}"


def list_in_sequence(*people):
    return [Track(person, 2.0 * index, 2.0 * index + 2) for index, person in enumerate(people)]


def write_pattern_embedder(path, cell_size=2):
    """Write an ONNX model whose vector is its 16 x 16 input, averaged over cells."""
    window = [cell_size, cell_size]
    nodes = [helper.make_node("AveragePool", ["image"], ["vector"], kernel_shape=window, strides=window)]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 16, 16])
    graph = helper.make_graph(
        nodes, "pattern", [image], [helper.make_tensor_value_info("vector", TensorProto.FLOAT, None)]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Path(path).write_bytes(model.SerializeToString())
    return path


@cache
def _render_thumbnail(person):
    patterns = [np.random.default_rng(zlib.crc32(name.encode())).normal(size=(16, 16, 3)) for name in person.split("+")]
    pixels = np.clip(128 + 40 * np.mean(patterns, axis=0), 0, 255).astype(np.uint8)
    return cv2.imencode(".jpg", cv2.resize(pixels, (96, 96), interpolation=cv2.INTER_NEAREST))[1].tobytes()


def write_video_rows(index_path, number, tracks, captions=()):
    """Commit the video `number`.mp4, as `index` would. It replaces any earlier version."""
    video_id = get_video_id(number)
    video = {"path": f"/archive/{number}.mp4", "status": "ok", "frames": 100, "duration": 10.0, "fingerprint": "1"}
    video |= {"timecode": "10:00:00:00", "timecode_rate": FRAME_RATE, "settings": Settings().to_json()}
    rows = {"videos": [video], "shots": [], "tracks": [], "faces": [], "thumbnails": [], "captions": list(captions)}
    for track_id, track in enumerate(tracks):
        frames = range(round(track.start * FRAME_RATE), round(track.end * FRAME_RATE))
        duration = track.end - track.start
        rows["tracks"].append(
            {"track_id": track_id, "shot_id": 0, "start_time": track.start, "end_time": track.end, "duration": duration}
            | {"height": track.height, "speaking_time": duration * (track.speaking > 0.5), "is_still": track.is_still}
            | {"person_id": track_id if track.person_id is None else track.person_id}
        )
        face = {"track_id": track_id, "x": track.x, "y": 0, "w": 0.8 * track.height, "h": track.height}
        landmarks = {"left_eye": (0.22, 0.4), "right_eye": (0.58, 0.4), "nose": (0.4, 0.6), "mouth": (0.4, 0.8)}
        for name, (x, y) in landmarks.items():
            face |= {f"{name}_x": track.x + x * track.height, f"{name}_y": y * track.height}
        face |= {"score": 1, "yaw": 0, "sharpness": 1, "speaking": track.speaking}
        rows["faces"] += [face | {"frame": frame, "time": frame / FRAME_RATE} for frame in frames]
        if track.person:
            rows["thumbnails"].append(
                {"track_id": track_id, "frame": frames[0], "jpeg": _render_thumbnail(track.person)}
                | {"other_faces": list(map(_render_thumbnail, track.other_faces))}
            )

    tables = {
        name: pa.Table.from_pylist([row | {"video_id": video_id} for row in rows[name]], SCHEMAS[name]) for name in rows
    }
    files = {get_marker_name(video_id): serialize_table("videos", tables.pop("videos"), create_commit_metadata())}
    files |= {get_partition_name(video_id, name, 0): serialize_table(name, table) for name, table in tables.items()}
    commit_log = IndexDirectory(str(index_path)).commit_log
    with commit_log.lock():
        commit_log.commit(video_id, files | retain_embeddings(video_id, commit_log.read_files(video_id), files))


def identify_in_process(index_path, embedder=None, regroup=False):
    """Do the work of `identify` without Beam, and return its `JobResult`."""
    index_directory = IndexDirectory(str(index_path))
    embedder_id = select_embedder(index_directory, embedder)
    for source_id in load_catalog(index_directory).sources:
        embed_source(index_directory, source_id, embedder_id)
    return update_index(index_directory, embedder_id, regroup, {}, thread_count=1)


def read_by_video(index_path, column="identity_id"):
    """Return a column of `appearances`, as a list in track order for each video number."""
    query = f"SELECT video_id, list({column} ORDER BY track_id) FROM appearances GROUP BY video_id"
    video_ids, values = facetracks.Index(index_path).sql(query).to_pydict().values()
    return {int(video_id, 16): video_values for video_id, video_values in zip(video_ids, values)}
