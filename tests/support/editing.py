"""Indexes with chosen tracks, and readers for the clips that are exported from them."""

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from facetracks import SCHEMAS, Settings
from facetracks.transforms.editing.clip_batches import create_batches
from facetracks.transforms.editing.clip_directory import ClipDirectory
from facetracks.transforms.editing.clip_encoding import encode_batch
from facetracks.transforms.editing.options import SegmentOptions
from facetracks.transforms.editing.segments import select_segments
from facetracks.transforms.export.source_decoding import probe_source
from facetracks.transforms.query.database import Index
from facetracks.transforms.tables.reader import to_video_dicts
from facetracks.transforms.tables.schemas import serialize_table
from tests.support.commands import run_steps


def write_rows(index_directory, table_name, video_id, rows):
    path = index_directory / table_name / f"{video_id}{'' if table_name == 'videos' else '-0000'}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist([row | {"video_id": video_id} for row in rows], SCHEMAS[table_name])
    path.write_bytes(serialize_table(table_name, table))


def write_tracks_table(index_directory, video_id, rate, tracks):
    """Store `tracks`, each a `person_id`, a first frame and an end frame, and optionally the two times."""
    rows = []
    for track_id, (person_id, start_frame, end_frame, *times) in enumerate(tracks):
        start_time, end_time = times or (round(start_frame / rate, 6), round(end_frame / rate, 6))
        frames = {"start_frame": start_frame, "end_frame": end_frame, "start_time": start_time, "end_time": end_time}
        rows.append({"track_id": track_id, "person_id": person_id, "height": 100, "is_still": False} | frames)
    write_rows(index_directory, "tracks", video_id, rows)


def add_video(index_directory, path, rate, timecode, tracks, **values):
    """Add the rows of an hour of video that has no source file, and return its ID."""
    video_id = f"{len(list(index_directory.glob('videos/*'))) + 1:x}" * 16
    video = {"path": path, "status": "ok", "duration": 3600.0, "frames": round(3600 * rate), "fps": rate}
    video |= {"timecode": timecode, "timecode_rate": rate, "sound": "mp2", "fingerprint": "0"}
    write_rows(index_directory, "videos", video_id, [video | values])
    write_tracks_table(index_directory, video_id, rate, tracks)
    return video_id


def index_with_tracks(source, tracks):
    """Index `source` in chunks of one second, replace its tracks, and return the index directory."""
    index_directory = source.with_name(f"{source.name}.index")
    run_steps(source, index_directory, Settings(chunk_seconds=1))
    (video,) = pq.read_table(index_directory / "videos").to_pylist()
    write_tracks_table(index_directory, video["video_id"], video["fps"], tracks)
    return index_directory


def encode_clips(source, tracks, **options):
    """Do the work of `EncodeClips` in this process for `tracks` of `source`, and return the clips' paths."""
    index = Index(index_with_tracks(source, tracks))
    options = SegmentOptions("clips", **options)
    segments = [row | {"file": f"{number}.mp4"} for number, row in enumerate(select_segments(index, options))]
    (video,) = to_video_dicts(index.reader.videos)
    directory = source.with_name("clips")
    for batch in create_batches(ClipDirectory(str(directory)), options, video, index.table("shots"), segments):
        error = encode_batch(batch, probe_source(video))
        assert error is None, error
    return [directory / segment["file"] for segment in segments]


def read_frames(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


def read_frame_numbers(path):
    """Return the numbers that `render_frame_number` drew in the frames of `path`."""
    rows = (frame.to_ndarray(format="gray")[24, 8::16] for frame in read_frames(path))
    return [int((row > 128) @ 2 ** np.arange(10)) for row in rows]


def read_audio_signals(path):
    """Return the sample rate, the layout's name and the (channels, n) samples of `path`."""
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    return frames[0].sample_rate, frames[0].layout.name, np.hstack([frame.to_ndarray() for frame in frames])
