"""Measure `identify` and `find` on an index of a dialogue set, and draw contact sheets of the identities.

Precision and recall count pairs of labeled faces in different videos. Any video of the index that is not in the set
shows strangers, who must not join the cast. The index is not changed: the commands run on copies.
"""

import argparse
import csv
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from markdown_table import print_header, print_row

import facetracks
from facetracks.transforms.execution.worker_pool import open_worker_pool
from facetracks.transforms.identification import WORKER_MODULE
from facetracks.transforms.tables.embeddings import Calibration

MIN_IOU = 0.4
MIN_CAST_FACES = 10  # an identity with this many labeled faces belongs to the cast
PHOTOS_PER_PERSON = 3
MIN_SHEET_TRACKS = 8
SHEET_COLUMNS = 30
TILE_SIZE = 64

MATCH_SQL = """
SELECT video_id, track_id, labels.*,
       greatest(0, least(f.x + f.w, (labels.x + labels.w) * width) - greatest(f.x, labels.x * width))
       * greatest(0, least(f.y + f.h, (labels.y + labels.h) * height) - greatest(f.y, labels.y * height)) AS shared
FROM faces AS f JOIN videos USING (video_id)
    JOIN labels ON labels.video = parse_filename(path) AND labels.frame = f.frame
WHERE shared / (f.w * f.h + labels.w * labels.h * width * height - shared) > $min_iou
QUALIFY row_number() OVER (PARTITION BY labels.video, labels.frame, labels.person ORDER BY shared DESC) = 1
ORDER BY ALL
"""


def match_labels(index_path, set_directory):
    """Return the rows of faces.csv that name a person and match a face, with its `video_id` and `track_id`."""
    with open(set_directory / "faces.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["person"] and row["ignore"] != "1"]
    labels = [
        {"video": row["video"], "frame": int(row["frame"]), "person": row["person"]}
        | {name: float(row[name]) for name in "xywh"}
        for row in rows
    ]
    index = facetracks.Index(index_path)
    index.connection.register("labels", pa.Table.from_pylist(labels))
    return index.sql(MATCH_SQL, min_iou=MIN_IOU).to_pylist()


def get_key(row):
    return row["video_id"], row["track_id"]


def read_tracks(index_path):
    query = """SELECT video_id, track_id, name, identity_id, jpeg
               FROM appearances JOIN thumbnails USING (video_id, track_id)"""
    return {get_key(row): row for row in facetracks.Index(index_path).sql(query).to_pylist()}


def count_pairs(faces, get_group):
    """Return the number of pairs of `faces` in different videos that have the same group."""
    sizes = Counter(map(get_group, faces))
    sizes_by_video = Counter((get_group(face), face["video_id"]) for face in faces)
    return sum(size**2 for size in sizes.values()) - sum(size**2 for size in sizes_by_video.values())


def report_grouping(title, tracks, faces, set_videos):
    faces = [face | {"id": tracks.get(get_key(face), {}).get("identity_id")} for face in faces]
    identified = [face for face in faces if face["id"]]
    correct_count = count_pairs(identified, lambda face: (face["id"], face["person"]))
    precision = correct_count / count_pairs(identified, lambda face: face["id"])
    recall = correct_count / count_pairs(faces, lambda face: face["person"])
    cast_ids = {key for key, count in Counter(face["id"] for face in identified).items() if count >= MIN_CAST_FACES}
    strangers = [track for track in tracks.values() if track["name"] not in set_videos]
    joined_count = sum(track["identity_id"] in cast_ids for track in strangers)
    print_row(title, f"{precision:.3f}", f"{recall:.3f}", f"{joined_count} of {len(strangers)}")


def measure_calibration(index_path, faces):
    """Return the distribution of the cosine between tracks of different people. It sets `BUNDLED_CALIBRATION`."""
    people = {get_key(face): face["person"] for face in faces}
    rows = pq.read_table(index_path / "embeddings").to_pylist()
    rows = [row for row in rows if get_key(row) in people and row["embedding"]]
    vectors = np.array([row["embedding"] for row in rows])
    names = np.array([people[get_key(row)] for row in rows])
    similarities = (vectors @ vectors.T)[names[:, None] != names]
    return Calibration(round(float(np.median(similarities)), 3), round(float(similarities.std()), 3))


def identify_in_steps(identified_path, output_path, embedder, step_count):
    """Add the videos of an index to an empty one in `step_count` equal parts, and run `identify` after each."""
    source_ids = sorted(path.stem for path in (identified_path / "videos").iterdir())
    for step_ids in np.array_split(source_ids, step_count):
        for source_id in step_ids:
            for path in identified_path.glob(f"*/{source_id}*.parquet"):
                (output_path / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, output_path / path.parent.name)
        facetracks.identify(output_path, embedder=embedder, processes=1)


def write_photo(video_path, face, output_path):
    """Write a labeled face, with a margin of half its size."""
    with av.open(video_path) as container:
        frame = next(frame for number, frame in enumerate(container.decode(video=0)) if number == face["frame"])
    bgr = frame.to_ndarray(format="bgr24")
    left, right = (max(round((face["x"] + offset * face["w"]) * frame.width), 0) for offset in (-0.5, 1.5))
    top, bottom = (max(round((face["y"] + offset * face["h"]) * frame.height), 0) for offset in (-0.5, 1.5))
    cv2.imwrite(str(output_path), bgr[top:bottom, left:right])


def report_search(index_path, faces, set_videos, photo_path):
    """Search for random labeled faces, and score the results in the other videos."""
    faces_by_person = defaultdict(list)
    for face in faces:
        faces_by_person[face["person"]].append(face)
    rng = np.random.default_rng(0)
    totals = Counter()
    for person_faces in faces_by_person.values():
        for query in rng.choice(person_faces, PHOTOS_PER_PERSON):
            write_photo(set_videos[query["video"]], query, photo_path)
            try:
                found_keys = set(map(get_key, facetracks.find(index_path, photo_path).appearances.to_pylist()))
            except facetracks.InputError:
                totals["unusable"] += 1
                continue
            other_faces = [face for face in faces if face["video_id"] != query["video_id"]]
            is_correct = [face["person"] == query["person"] for face in other_faces if get_key(face) in found_keys]
            expected_count = sum(face["person"] == query["person"] for face in other_faces)
            totals.update(photos=1, correct=sum(is_correct), found=len(is_correct), expected=expected_count)
    print_header("Photos", "Refused", "Precision", "Recall")
    rates = totals["correct"] / totals["found"], totals["correct"] / totals["expected"]
    print_row(totals["photos"], totals["unusable"], *(f"{rate:.3f}" for rate in rates))


def write_sheet(path, rows_of_tracks):
    """Draw each list of tracks from the start of a row, with the `identity_id` of its first."""
    tiles = []
    for tracks in rows_of_tracks:
        images = [cv2.imdecode(np.frombuffer(track["jpeg"], np.uint8), cv2.IMREAD_COLOR) for track in tracks]
        images = [cv2.resize(image, (TILE_SIZE, TILE_SIZE), interpolation=cv2.INTER_AREA) for image in images]
        cv2.putText(images[0], str(tracks[0]["identity_id"]), (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 255), 2)
        tiles += images + [np.zeros_like(images[0])] * (-len(images) % SHEET_COLUMNS)
    if tiles:
        cv2.imwrite(
            str(path), np.vstack([np.hstack(row) for row in np.split(np.array(tiles), len(tiles) // SHEET_COLUMNS)])
        )


def write_sheets(directory, tracks, faces, set_videos):
    """Draw the large identities, and then for each identity a right track and the wrong ones."""
    members = defaultdict(list)
    for track in sorted(tracks.values(), key=lambda track: (track["identity_id"] or 0, get_key(track))):
        members[track["identity_id"]].append(track)
    members.pop(None, None)
    directory.mkdir(parents=True, exist_ok=True)
    write_sheet(directory / "large.png", [group for group in members.values() if len(group) >= MIN_SHEET_TRACKS])

    people = {get_key(face): face["person"] for face in faces}
    wrong_rows = []
    for group in members.values():
        labeled = [track for track in group if get_key(track) in people]
        for main_person, _ in Counter(people[get_key(track)] for track in labeled).most_common(1):
            right = [track for track in labeled if people[get_key(track)] == main_person]
            wrong = [track for track in labeled if track not in right]
            wrong += [track for track in group if track["name"] not in set_videos]
            wrong_rows += [right[:1] + wrong] if wrong else []
    write_sheet(directory / "wrong.png", wrong_rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a directory with videos, and faces.csv with the column `person`")
    parser.add_argument("index", type=Path, help="an index of those videos, and optionally of others")
    parser.add_argument("--embedder", default="bundled")
    parser.add_argument("--steps", type=int, help="also add the videos in this many parts")
    parser.add_argument("--find", action="store_true", help="also measure `find`")
    parser.add_argument("--sheets", type=Path, help="a directory for contact sheets")
    arguments = parser.parse_args()

    set_videos = {path.name: path for path in arguments.set.rglob("*.mp4")}
    faces = match_labels(arguments.index, arguments.set)
    with tempfile.TemporaryDirectory() as directory, open_worker_pool(1, WORKER_MODULE):  # one worker for all calls
        index_path = Path(directory, "index")
        shutil.copytree(arguments.index, index_path, ignore=shutil.ignore_patterns("identities"))
        facetracks.identify(index_path, embedder=arguments.embedder, processes=1)
        tracks = read_tracks(index_path)
        print("Different people:", measure_calibration(index_path, faces))
        print_header("Videos added", "Pair precision", "Pair recall", "Strangers' tracks in the cast")
        report_grouping("At once", tracks, faces, set_videos)
        if arguments.steps:
            identify_in_steps(index_path, Path(directory, "steps"), arguments.embedder, arguments.steps)
            report_grouping(f"In {arguments.steps} parts", read_tracks(Path(directory, "steps")), faces, set_videos)
        if arguments.find:
            report_search(index_path, faces, set_videos, Path(directory, "photo.png"))
    if arguments.sheets:
        write_sheets(arguments.sheets, tracks, faces, set_videos)


if __name__ == "__main__":
    main()
