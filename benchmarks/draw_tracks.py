"""Draw the faces of an index on evenly spaced frames, in a contact sheet with one row per video.

The best face is green, other detected faces are yellow, and interpolated faces are red.
"""

import argparse

import cv2
import numpy as np
import pyarrow.dataset as ds

from facetracks import Settings
from facetracks.models.registry import LANDMARK_NAMES
from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks

TILES_PER_ROW = 6
TILE_WIDTH = 320
TILE_HEIGHT = 200
CHROMA_OFFSET = 128
RED = (0, 0, 255)
GREEN = (0, 255, 0)
YELLOW = (0, 255, 255)


def get_face_color(face):
    if face["interpolated"]:
        return RED
    return GREEN if face["is_best"] else YELLOW


def draw_tile(image, faces, video):
    scale = min(TILE_WIDTH / video["width"], TILE_HEIGHT / video["height"])
    rows = int(video["height"] * scale)
    columns = int(video["width"] * scale)
    y, u, v = image.resize(rows, columns)
    ycrcb = np.dstack([y, v + CHROMA_OFFSET, u + CHROMA_OFFSET]).astype(np.uint8)
    tile = np.zeros((TILE_HEIGHT, TILE_WIDTH, 3), np.uint8)
    tile[:rows, :columns] = cv2.cvtColor(ycrcb, cv2.COLOR_YCrCb2BGR)
    for face in faces:
        color = get_face_color(face)
        left, top, width, height = (round(face[name] * scale) for name in "xywh")
        cv2.rectangle(tile, (left, top), (left + width, top + height), color)
        label = f"{face['track_id']}:{face['score']:.2f}"
        cv2.putText(tile, label, (left, top - 2), cv2.FONT_HERSHEY_SIMPLEX, 0.4, color)
        for name in LANDMARK_NAMES:
            center = (round(face[f"{name}_x"] * scale), round(face[f"{name}_y"] * scale))
            cv2.circle(tile, center, 1, color, cv2.FILLED)
    return tile


def decode_stream(video):
    for chunk in plan_chunks(video["path"], Settings.chunk_seconds):
        if chunk.stream_info.stream_index == video["stream"]:
            yield from decode_chunk(chunk)


def draw_row(index_directory, video):
    faces = ds.dataset(f"{index_directory}/faces").to_table(filter=ds.field("video_id") == video["video_id"])
    frame_numbers = np.linspace(0, video["frames"] - 1, TILES_PER_ROW).astype(int).tolist()
    tiles = {}
    for frame_number, frame in enumerate(decode_stream(video)):
        if frame_number in frame_numbers:
            frame_faces = faces.filter(ds.field("frame") == frame_number).to_pylist()
            tiles[frame_number] = draw_tile(frame.picture, frame_faces, video)
    return np.hstack([tiles[frame_number] for frame_number in frame_numbers])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index")
    parser.add_argument("output", help="an image file")
    parser.add_argument("names", nargs="*", default=[""], help="draw only videos whose path contains one of these")
    arguments = parser.parse_args()
    rows = [
        draw_row(arguments.index, video)
        for video in ds.dataset(f"{arguments.index}/videos").to_table().sort_by("path").to_pylist()
        if video["frames"] and any(name in video["path"] for name in arguments.names)
    ]
    cv2.imwrite(arguments.output, np.vstack(rows))


if __name__ == "__main__":
    main()
