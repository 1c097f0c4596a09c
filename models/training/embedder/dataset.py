"""The embedder's training faces, and the files that cache them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from facetracks.models.arrays import Array, ByteArray, FloatArray, Indices, Mask, Pixels


class EncodedFace(NamedTuple):
    webp: bytes  # aligned as for ArcFace
    group: str  # a video or a named person: faces of one group may show the same person
    yaw_degrees: float


class FaceDataset(NamedTuple):
    images: ByteArray  # (n, 112, 112, 3) BGR, mirrored where needed to make the yaw positive
    groups: Indices  # (n,)
    yaw_degrees: FloatArray  # (n,)
    is_close_up: Mask  # (n,) from a set whose images are cropped to the face


def write_faces(faces: Iterable[EncodedFace], path: Path) -> None:
    """Write `faces` to the cache file `path`."""
    rows = list(faces)
    write_arrays(
        path,
        data=np.frombuffer(b"".join(row.webp for row in rows), np.uint8),
        sizes=np.array([len(row.webp) for row in rows], np.int64),
        groups=np.unique([row.group for row in rows], return_inverse=True)[1],
        yaw_degrees=np.array([row.yaw_degrees for row in rows], np.float32),
    )


def write_arrays(path: Path, **arrays: Array) -> None:
    """Write an NPZ file atomically."""
    temporary_path = path.with_suffix(".tmp.npz")
    np.savez(temporary_path, allow_pickle=False, **arrays)
    temporary_path.replace(path)


def read_faces(is_close_up_by_path: Mapping[Path, bool]) -> FaceDataset:
    """Decode the faces in cache files. Groups of different files are distinct."""
    encoded_images: list[ByteArray] = []
    groups = []
    yaws = []
    for path in is_close_up_by_path:
        with np.load(path, allow_pickle=False) as archive:
            groups.append(archive["groups"] + len(encoded_images))
            yaws.append(archive["yaw_degrees"])
            encoded_images += np.split(archive["data"], archive["sizes"].cumsum())[:-1]
    yaw_degrees = np.concatenate(yaws)
    images = np.array(list(map(_decode_face, encoded_images, yaw_degrees)))
    is_close_up = np.repeat(list(is_close_up_by_path.values()), list(map(len, yaws)))
    return FaceDataset(images, np.concatenate(groups), np.abs(yaw_degrees), is_close_up)


def _decode_face(webp: ByteArray, yaw_degrees: float) -> Pixels:
    bgr = np.asarray(cv2.imdecode(webp, cv2.IMREAD_COLOR))
    return cv2.flip(bgr, 1) if yaw_degrees < 0 else bgr
