"""Time `identify` and `find` on a generated index, by default of a million tracks.

Each video has 100 tracks in two-shots: two of 50 presenters, and eight guests. Each person is one photo, and each
track has other errors in its landmarks. With --precomputed, the thumbnails are replaced with finished
embeddings, so that only the grouping and the search are timed. Each is its person's vector plus noise. The first
presenter's vector is that of a photo, and the others are random.
"""

import argparse
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
from markdown_table import print_header, print_row
from timing import FACETRACKS, measure_command

import facetracks
from facetracks.models.appearance.head_crop import decode_head_crop, encode_head_crop, encode_thumbnail
from facetracks.models.arrays import FACE_COLUMN_COUNT, GEOMETRY, HEIGHT
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.vectors import normalize_vectors
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.transforms.identification.embedder_selection import select_embedder
from facetracks.transforms.identification.photos import embed_photo
from facetracks.transforms.stills.detection import detect_faces_in_pixels
from facetracks.transforms.tables.commit_log import get_embeddings_name, get_marker_name, get_partition_name
from facetracks.transforms.tables.embeddings import EMBEDDINGS_SCHEMA, serialize_embeddings
from facetracks.transforms.tables.identities import ANCHOR_TYPE, read_identities
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.schemas import SCHEMAS, serialize_table

TRACK_COUNT = 100  # per video
FRAME_COUNT = 50  # per track
FRAME_RATE = 25
PRESENTER_COUNT = 50
GUESTS_PER_VIDEO = 8
NOISE_NORM = 0.8  # two tracks of one person then have a cosine similarity of 0.6
FACE_HEIGHT = 100  # pixels
BT601_LUMA_WEIGHTS = 0.299, 0.114


def render_thumbnail(photo_path):
    """Return the thumbnail of a photo's best face, and that face's box and landmarks at a height of `FACE_HEIGHT`."""
    bgr = cv2.imread(str(photo_path))
    bgr = cv2.copyMakeBorder(bgr, *[len(bgr) // 4] * 4, cv2.BORDER_REPLICATE)
    faces = detect_faces_in_pixels(bgr, facetracks.Settings(), -np.inf, len(bgr) / 5)
    face = faces[0] if len(faces) else np.arange(1, FACE_COLUMN_COUNT + 1, dtype=np.float32)
    head_crop = decode_head_crop(encode_head_crop(YuvImage.from_bgr(bgr), face))
    return encode_thumbnail(head_crop, *BT601_LUMA_WEIGHTS), face[GEOMETRY] * FACE_HEIGHT / face[HEIGHT]


def serialize_columns(table_name, video_id, row_count, **columns):
    """Return a file of a table, with null for the columns that are not given."""
    schema = SCHEMAS[table_name]
    columns["video_id"] = pa.repeat(video_id, row_count)
    return serialize_table(
        table_name, pa.table([columns.get(name, pa.nulls(row_count)) for name in schema.names], schema.names)
    )


class Generator:
    def __init__(self, index_path, photo_paths, embedder_path, is_precomputed):
        self.index_path = index_path
        self.is_precomputed = is_precomputed
        self.person_count = len(photo_paths)
        self.people = []  # the person of each track
        self.rng = np.random.default_rng(0)
        if is_precomputed:
            self.embedder_id = select_embedder(IndexDirectory(str(index_path)), embedder_path)
            vector = embed_photo(str(index_path), self.embedder_id, str(photo_paths[0]), None)
            self.vectors = normalize_vectors(self.rng.standard_normal((self.person_count, len(vector))))
            self.vectors[0] = vector
        else:
            self.jpegs, geometries = zip(*map(render_thumbnail, photo_paths))
            self.geometries = np.array(geometries)

    def write_video(self, number):
        video_id = f"{number:016x}"
        guests = PRESENTER_COUNT + self.rng.choice(self.person_count - PRESENTER_COUNT, GUESTS_PER_VIDEO, replace=False)
        cast = np.concatenate([self.rng.choice(PRESENTER_COUNT, 2, replace=False), guests])
        person_ids = np.concatenate([self.rng.permutation(len(cast)) for _ in range(TRACK_COUNT // len(cast))])
        self.people.append(cast[person_ids])
        track_ids = np.arange(TRACK_COUNT)
        start_frames = track_ids // 2 * FRAME_COUNT
        times = {"start_time": start_frames / FRAME_RATE, "end_time": (start_frames + FRAME_COUNT) / FRAME_RATE}
        heights = np.full(TRACK_COUNT, FACE_HEIGHT, np.float32)
        # `person_id` splits each person in two, as it often does.
        tracks = {"track_id": track_ids, "person_id": 2 * person_ids + self.rng.integers(2, size=TRACK_COUNT)}
        frame_count = TRACK_COUNT // 2 * FRAME_COUNT
        video = {"path": f"/archive/{number}.ts", "status": "ok", "frames": frame_count, "timecode_rate": FRAME_RATE}
        video |= {"duration": frame_count / FRAME_RATE, "settings": facetracks.Settings().to_json(), "fingerprint": "1"}

        files = {
            get_marker_name(video_id): serialize_columns("videos", video_id, 1, **{k: [v] for k, v in video.items()})
        }
        track_file = serialize_columns("tracks", video_id, TRACK_COUNT, **tracks, **times, height=heights)
        files[get_partition_name(video_id, "tracks", 0)] = track_file
        if self.is_precomputed:
            anchors = pa.StructArray.from_arrays([*times.values(), heights, heights, heights], fields=list(ANCHOR_TYPE))
            columns = tracks | {"video_id": [video_id] * TRACK_COUNT, "frame": start_frames, "anchor": anchors}
            files[get_embeddings_name(video_id)] = self._serialize_embeddings(columns)
        else:
            files |= self._serialize_faces(video_id, start_frames)
        for name, data in files.items():
            (self.index_path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.index_path / name).write_bytes(data)

    def _serialize_embeddings(self, columns):
        vectors = self.vectors[self.people[-1]]
        vectors = normalize_vectors(
            vectors + NOISE_NORM * normalize_vectors(self.rng.standard_normal(vectors.shape, np.float32))
        )
        columns["embedding"] = pa.ListArray.from_arrays(np.arange(TRACK_COUNT + 1) * vectors.shape[1], vectors.ravel())
        columns["quality"] = np.ones(TRACK_COUNT, np.float32)
        return serialize_embeddings(pa.table(columns, EMBEDDINGS_SCHEMA), self.embedder_id)

    def _serialize_faces(self, video_id, start_frames):
        face_count = TRACK_COUNT * FRAME_COUNT
        geometry = np.rint(8 * self.rng.normal(self.geometries[self.people[-1]].repeat(FRAME_COUNT, axis=0), 2)) / 8
        faces = dict(zip(GEOMETRY_NAMES, geometry.T)) | {"score": np.ones(face_count), "sharpness": np.ones(face_count)}
        faces["track_id"] = np.arange(face_count) // FRAME_COUNT
        faces["frame"] = (start_frames[:, None] + np.arange(FRAME_COUNT)).ravel()
        jpegs = [self.jpegs[person] for person in self.people[-1]]
        thumbnails = {"track_id": np.arange(TRACK_COUNT), "frame": start_frames, "jpeg": jpegs}
        return {
            get_partition_name(video_id, "faces", 0): serialize_columns("faces", video_id, face_count, **faces),
            get_partition_name(video_id, "thumbnails", 0): serialize_columns(
                "thumbnails", video_id, TRACK_COUNT, **thumbnails
            ),
        }


def report_command(title, *arguments):
    usage = measure_command(FACETRACKS, *arguments)
    print_row(title, f"{usage.cpu_seconds:.1f}", f"{usage.wall_seconds:.1f}", f"{usage.peak_megabytes:.0f}")


def count_pairs(values):
    return sum(count * (count - 1) for count in Counter(values).values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of JPEG photos that the face fills, such as FairFace")
    parser.add_argument("output", type=Path, help="a new directory for the index")
    parser.add_argument("--videos", type=int, default=10_000)
    parser.add_argument("--people", type=int, default=20_000)
    parser.add_argument("--embedder", default="bundled")
    parser.add_argument("--precomputed", action="store_true")
    arguments = parser.parse_args()

    photo_paths = sorted(arguments.photos.rglob("*.jpg"))[: arguments.people]
    generator = Generator(arguments.output, photo_paths, arguments.embedder, arguments.precomputed)
    for number in range(arguments.videos):
        generator.write_video(number)
    print_header("Command", "CPU (s)", "Wall (s)", "Largest process (MB)")
    report_command(
        f"identify, {arguments.videos * TRACK_COUNT:,} tracks",
        "identify",
        arguments.output,
        "--embedder",
        arguments.embedder,
    )
    added_count = max(arguments.videos // 100, 1)
    for number in range(arguments.videos, arguments.videos + added_count):
        generator.write_video(number)
    report_command(f"identify, {added_count * TRACK_COUNT:,} more", "identify", arguments.output)
    report_command("find a presenter", "find", arguments.output, photo_paths[0])
    report_command("label", "label", arguments.output, 1, "--name", "Presenter")

    ids = read_identities(str(arguments.output)).rows["identity_id"].to_pylist()
    people = np.concatenate(generator.people).tolist()
    correct_count = count_pairs(zip(ids, people))
    print(f"\n{len(set(ids)):,} identities for {len(set(people)):,} people")
    found_count = len(facetracks.find(arguments.output, photo_paths[0]).appearances)
    print(f"find lists {found_count:,} of {people.count(0):,} tracks")
    print(f"Pair precision {correct_count / count_pairs(ids):.3f}, recall {correct_count / count_pairs(people):.3f}")


if __name__ == "__main__":
    main()
