"""Extraction of a batch's clips from their source in one decoding pass. This runs in a worker process."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from facetracks.models.arrays import ByteArray, Indices
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.audio.mixing import Samples
from facetracks.transforms.export.alignment import FACE_CROP, MOUTH_CROP, SMOOTHING_RADIUS_FRAMES, CropStyle, crop_image
from facetracks.transforms.export.batches import Batch, BatchResult, get_decode_range
from facetracks.transforms.export.clips import Clip, resample_frame_indices
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.encoding import SAMPLES_PER_FRAME, encode_video, encode_wav
from facetracks.transforms.export.indexed_audio import IndexedAudio
from facetracks.transforms.export.landmarks import FaceSequence, encode_landmarks
from facetracks.transforms.export.source_decoding import decode_frame_range, restore_chunks
from facetracks.transforms.export.sources import SOURCE_CHANGED_ERROR, validate_source
from facetracks.transforms.storage import cache_reads, delete_file, format_error
from facetracks.transforms.video.container import UnreadableVideoError
from facetracks.transforms.video.conversion import to_yuv_image
from facetracks.transforms.video.stream_info import VideoStreamInfo

_CROP_BATCH_SIZE = 16  # frames that are cropped together, because decoding a frame evicts the CPU caches


@dataclass
class _ClipBuffer:
    """A clip, and the crops that have been collected for it."""

    clip: Clip
    style: CropStyle
    source_frame_numbers: Indices  # one per clip frame
    faces: FaceSequence
    images: list[YuvImage] = field(default_factory=list)  # of the clip frames that are not cropped yet
    crops: list[ByteArray] = field(default_factory=list)

    def add_frame(self, frame_number: int, image: YuvImage, display_size: tuple[int, int]) -> None:
        """Buffer `image` for each clip frame, if any, that shows source frame `frame_number`, and crop what is due."""
        end_index = int(self.source_frame_numbers.searchsorted(frame_number, "right"))
        self.images += [image] * (end_index - len(self.crops) - len(self.images))
        if end_index == self.clip.frame_count:
            self._crop_images(len(self.images), display_size)
        elif len(self.images) >= _CROP_BATCH_SIZE + SMOOTHING_RADIUS_FRAMES:
            self._crop_images(len(self.images) - SMOOTHING_RADIUS_FRAMES, display_size)

    def _crop_images(self, count: int, display_size: tuple[int, int]) -> None:
        """Locate the face in all of `images`, and crop and remove the first `count`."""
        for image in self.images[self.faces.located_count - len(self.crops) :]:
            self.faces.locate_next_face(image, display_size)
        first_index = max(len(self.crops) - SMOOTHING_RADIUS_FRAMES, 0)
        regions = self.style.compute_regions(self.faces.get_stabilized_faces(first_index))
        for image, region in zip(self.images[:count], regions[len(self.crops) - first_index :]):
            self.crops.append(crop_image(image, display_size, region, self.style))
        del self.images[:count]


def extract_batch(batch: Batch, stream_info: VideoStreamInfo) -> BatchResult:
    """Write the clips of `batch`. The result has an error if the source cannot be read; a write error is raised."""
    try:
        with cache_reads():
            files = dict(_generate_files(batch, stream_info))  # so that a failure overwrites no earlier clip
    except Exception as error:
        return BatchResult(format_error(error, stream_info.path))
    for path in batch.output_paths:
        if path in files:
            batch.corpus.write_file(path, files[path])
        else:  # an earlier export may have kept the clip
            delete_file(batch.corpus.get_full_path(path), prune_up_to=batch.corpus.path)
    covered_clips = (clip for clip in batch.clips if batch.corpus.get_clip_paths(clip).video not in files)
    return BatchResult(covered_clip_ids=tuple(clip.clip_id for clip in covered_clips))


def _generate_files(batch: Batch, stream_info: VideoStreamInfo) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and contents of each file of `batch`. A clip with a covered mouth has none."""
    validate_source(stream_info.path, batch.video)
    samples_by_clip = _read_clip_samples(batch, stream_info)
    for buffer in _crop_clips(batch, stream_info):
        if batch.corpus.options.keep_covered_mouths or not buffer.faces.is_mouth_covered():
            yield from _encode_clip(buffer, samples_by_clip[buffer.clip.clip_id], batch.corpus)


def _read_clip_samples(batch: Batch, stream_info: VideoStreamInfo) -> dict[str | None, Samples]:
    """Return the audio of each clip, by its id. They share one read, since a seek costs as much as seconds of audio."""
    first_samples = np.rint([(clip.start_time + clip.av_offset) * SAMPLE_RATE for clip in batch.clips]).astype(int)
    end_samples = first_samples + [clip.frame_count * SAMPLES_PER_FRAME for clip in batch.clips]
    origin = int(first_samples.min())
    audio = IndexedAudio.from_stream(batch.video, stream_info, batch.audio_location)
    samples = audio.read_samples(origin / SAMPLE_RATE, int(end_samples.max()) / SAMPLE_RATE)
    ranges = zip(batch.clips, first_samples - origin, end_samples - origin)
    return {clip.clip_id: samples[first:end] for clip, first, end in ranges}


def _crop_clips(batch: Batch, stream_info: VideoStreamInfo) -> Iterator[_ClipBuffer]:
    """Decode the source, and yield each clip's buffer as soon as it has all of its crops."""
    pending_by_first_frame = defaultdict(list)
    for buffer in _create_buffers(batch):
        pending_by_first_frame[int(buffer.source_frame_numbers[0])].append(buffer)
    first_frame, end_frame = get_decode_range(batch.clips)
    chunks = restore_chunks(stream_info, batch.keyframes, first_frame, batch.video["frames"])
    active_buffers: list[_ClipBuffer] = []
    for frame in decode_frame_range(stream_info, chunks, first_frame, end_frame):
        active_buffers += pending_by_first_frame.pop(frame.number, [])
        if not active_buffers:
            continue
        image = to_yuv_image(frame.av_frame, stream_info)
        for buffer in active_buffers:
            buffer.add_frame(frame.number, image, stream_info.display_size)
        yield from (buffer for buffer in active_buffers if buffer.source_frame_numbers[-1] == frame.number)
        active_buffers = [buffer for buffer in active_buffers if buffer.source_frame_numbers[-1] > frame.number]
    if active_buffers or pending_by_first_frame:
        raise UnreadableVideoError(SOURCE_CHANGED_ERROR)


def _create_buffers(batch: Batch) -> Iterator[_ClipBuffer]:
    """Yield an empty buffer for each clip, with its rows of the `faces` table."""
    style = FACE_CROP if batch.corpus.options.format == "syncnet" else MOUTH_CROP
    for faces_file, clips in itertools.groupby(batch.clips, lambda clip: clip.faces_file):
        assert faces_file, "only a rejection has no faces"
        table = faces_file.read_parquet()
        table = table.filter(pc.equal(table["video_id"], batch.video["video_id"]))
        for clip in clips:
            track_rows = table.filter(pc.equal(table["track_id"], clip.track_id))
            indices = resample_frame_indices(np.array(track_rows["time"]), clip.start_time, clip.frame_count)
            faces = np.column_stack([np.array(track_rows[name])[indices] for name in (*GEOMETRY_NAMES, "score")])
            yield _ClipBuffer(clip, style, np.array(track_rows["frame"])[indices], FaceSequence(faces))


def _encode_clip(buffer: _ClipBuffer, samples: Samples, corpus: Corpus) -> Iterator[tuple[str, bytes]]:
    paths = corpus.get_clip_paths(buffer.clip)
    yield paths.video, encode_video(buffer.crops, samples, container_format=paths.video.rpartition(".")[2])
    yield paths.audio, encode_wav(samples)
    if landmarks_path := corpus.format_landmarks_path(buffer.clip.clip_id):
        yield landmarks_path, encode_landmarks(buffer.faces.get_stabilized_faces())
