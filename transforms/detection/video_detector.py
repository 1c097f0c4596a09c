"""Locates the faces in every frame of a video, by tracking known faces and searching only a few frames for new ones."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from facetracks.models.appearance.head_crop import encode_head_crop
from facetracks.models.arrays import LOGIT, NO_FACES, ByteArray, FaceRow, Faces, FloatArray, Mask
from facetracks.models.detection.protocol import FaceDetector
from facetracks.models.detection.skin import is_monochrome
from facetracks.models.imaging.geometry import probability_to_logit, scale_faces
from facetracks.models.imaging.nms import get_new_face_mask
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.detection.descriptors import (
    compute_frame_thumbnail,
    compute_mean_absolute_difference,
    describe_faces,
    normalize_contrast,
)
from facetracks.transforms.detection.observation_buffer import ObservationBuffer
from facetracks.transforms.detection.observations import HEAD_CROP_DTYPE, Observations, get_max_gap_frames
from facetracks.transforms.detection.scheduler import DetectionScheduler, SearchScope
from facetracks.transforms.detection.short_term_tracker import (
    INITIAL_TTL_SECONDS,
    MAX_TTL_SECONDS,
    ShortTermTracker,
    TrackletResult,
    TrackletState,
)
from facetracks.transforms.video.frame import Frame

MAX_FACES_PER_FRAME = 1000  # per frame
# A new face is tracked backward through the frame buffer, which extends past the last search that ignored color.
_BUFFER_SECONDS = 1.7
_MAX_BUFFER_BYTES = 200e6
_MIN_BUFFER_FRAMES = 2
_MAX_BATCH_FRAMES = 24  # the longest span of one call to the short-term tracker
# A face that is new or was recently lost may have a brief track, so its head is cropped more frequently.
_TENTATIVE_CROP_INTERVAL_SECONDS = 0.2
_CROP_INTERVAL_SECONDS = 1.2
# A frame may follow a cut if its difference from the previous frame exceeds both this value and this multiple of the
# largest recent difference.
_MIN_CUT_DIFFERENCE = 0.25
_MIN_CUT_RATIO = 1.5
_RECENT_DIFFERENCE_COUNT = 3


@dataclass(slots=True)
class _BufferedFrame:
    number: int
    scene_offset: int  # frames since the start of its scene
    frame: Frame
    thumbnail: ByteArray
    detector_image: YuvImage  # `frame.picture`, or its grayscale version if it is monochrome
    faces: Faces = field(default_factory=lambda: NO_FACES)  # those located so far


class _CutDetector:
    """Flags possible cuts without lookahead. Shot boundaries are decided later, in `tracking.shot_boundaries`."""

    def __init__(self) -> None:
        self._previous: FloatArray | None = None
        self._recent_differences = deque[float](maxlen=_RECENT_DIFFERENCE_COUNT)

    def detect_cut(self, thumbnail: ByteArray) -> bool:
        """Return whether `thumbnail` differs abruptly from that of the previous call."""
        current = normalize_contrast(thumbnail[None])
        difference = 0.0 if self._previous is None else compute_mean_absolute_difference(self._previous, current)
        is_cut = difference > max(_MIN_CUT_DIFFERENCE, _MIN_CUT_RATIO * max(self._recent_differences, default=0))
        self._previous = current
        self._recent_differences.append(difference)
        return is_cut


class VideoFaceDetector:
    """Detects faces in a stream of frames.

    Pass every frame, in order, to `push` or `drop`, and call `flush` at the end. `take_observations` returns a frame's
    results less than two seconds of video later, or up to `MAX_GAP_SECONDS` more while frames are dropped.
    """

    def __init__(self, detector: FaceDetector, settings: Settings, frame_rate: float) -> None:
        self._frame_rate = frame_rate
        self._stride = settings.get_frame_stride(frame_rate)
        self._logit_threshold = min(probability_to_logit(settings.min_score), 0.0)
        self._tentative_crop_interval = max(1, round(_TENTATIVE_CROP_INTERVAL_SECONDS * frame_rate))
        self._crop_interval = max(1, round(_CROP_INTERVAL_SECONDS * frame_rate))
        self._tracker = ShortTermTracker(detector, self._logit_threshold, frame_rate, settings.min_face)
        self._scheduler = DetectionScheduler(detector, settings, self._logit_threshold, frame_rate)
        self._cut_detector = _CutDetector()
        self._observations = ObservationBuffer()
        self._tracklets = TrackletState()
        self._frame_buffer: deque[_BufferedFrame] = deque()
        self._untracked_count = 0  # frames at the end of the buffer into which `_tracklets` have not been tracked
        self._scene_start = 0  # the number of the first frame after the last possible cut
        self._is_cut_pending = False  # whether a possible cut has occurred since the last buffered frame
        self._last_thumbnail: ByteArray | None = None

    @property
    def skin_rejected_window_count(self) -> int:
        """The number of sliding windows so far that passed the change mask and were excluded by the skin prescreen."""
        return self._scheduler.skin_rejected_window_count

    def push(self, frame: Frame) -> None:
        """Add the next frame, and locate its faces."""
        if self._frame_buffer and self._frame_buffer[-1].detector_image.size != frame.picture.size:
            self.flush()
        number, thumbnail = self._record_frame(frame, is_dropped=False)
        if frame.is_skipped:
            return
        if self._is_cut_pending or not self._frame_buffer:
            self._start_scene(number)
        # A uniform tint carries no information, and misleads the stages that use color.
        image = frame.picture.to_grayscale() if is_monochrome(thumbnail) else frame.picture
        self._frame_buffer.append(_BufferedFrame(number, number - self._scene_start, frame, thumbnail, image))
        self._untracked_count += 1
        scope = self._scheduler.get_due_scope(number)
        if scope is not None:
            self._search_last_frame(scope)
        self._evict_frames()

    def drop(self, frame: Frame) -> None:
        """Add the next frame without locating its faces. It keeps its number and takes part in shot detection.

        If the next pushed frame would be more than `MAX_GAP_SECONDS` after the last one, it starts a new scene.
        """
        number, _ = self._record_frame(frame, is_dropped=True)
        if self._frame_buffer and number + 1 - self._frame_buffer[-1].number > get_max_gap_frames(self._frame_rate):
            self.flush()

    def flush(self) -> None:
        """Complete the observations of all buffered frames, and discard the tracklets. More frames may follow."""
        self._end_scene()
        self._frame_buffer.clear()
        self._tracklets = TrackletState()
        self._last_thumbnail = None

    def take_observations(self) -> Observations:
        """Remove and return the observations of the frames that have been completed since the last call."""
        end_frame = self._frame_buffer[0].number if self._frame_buffer else self._observations.frame_count
        return self._observations.take_until(end_frame)

    def _record_frame(self, frame: Frame, is_dropped: bool) -> tuple[int, ByteArray]:
        """Record `frame` and check it for a cut. Return its number and its thumbnail."""
        if self._last_thumbnail is None or not frame.is_skipped:
            self._last_thumbnail = compute_frame_thumbnail(frame.picture)
        if not frame.is_skipped:
            self._is_cut_pending |= self._cut_detector.detect_cut(self._last_thumbnail)
        number = self._observations.frame_count
        self._observations.add_frame(frame, self._last_thumbnail, is_dropped)
        return number, self._last_thumbnail

    def _evict_frames(self) -> None:
        """Remove the oldest frames until the buffer is within its limits of duration and size."""
        buffer = self._frame_buffer
        newest = buffer[-1]
        capacity = _MAX_BUFFER_BYTES // sum(plane.nbytes for plane in newest.frame.picture.planes)
        max_span = _BUFFER_SECONDS * self._frame_rate
        while len(buffer) > _MIN_BUFFER_FRAMES and (
            len(buffer) > capacity or newest.number - buffer[0].number >= max_span
        ):
            if self._untracked_count == len(buffer) - 1:  # tracking resumes from the oldest frame
                self._track_forward()
            buffer.popleft()

    def _start_scene(self, frame_number: int) -> None:
        self._end_scene()
        self._scene_start = frame_number
        self._scheduler.start_scene(frame_number, follows_gap=not self._frame_buffer)
        self._tracklets = self._tracklets.mark_tentative()
        self._is_cut_pending = False

    def _end_scene(self) -> None:
        """Track to the last buffered frame, and search it for faces that have appeared since the last search."""
        self._track_forward()
        if self._frame_buffer:
            scope = self._scheduler.get_scene_end_scope(self._frame_buffer[-1].number)
            if scope is not None:
                self._search_last_frame(scope)

    def _search_last_frame(self, scope: SearchScope) -> None:
        """Search the last buffered frame, and start a tracklet for each new face."""
        self._track_forward()
        buffered = self._frame_buffer[-1]
        new_faces = self._scheduler.detect_new_faces(
            scope,
            buffered.number,
            buffered.detector_image,
            buffered.thumbnail,
            buffered.faces,
            is_grayscale=buffered.detector_image is not buffered.frame.picture,
        )
        if len(new_faces) + len(self._tracklets.faces) > MAX_FACES_PER_FRAME:
            raise ValueError(f"a frame has more than {MAX_FACES_PER_FRAME} faces; increase --min-face to detect fewer")
        if len(new_faces):
            is_visible = np.ones((1, len(new_faces)), np.bool_)
            ttl_seconds = np.full(is_visible.shape, INITIAL_TTL_SECONDS)
            self._record_faces([buffered], [0], new_faces[None], is_visible, ttl_seconds)
            self._tracklets = self._tracklets.add_faces(new_faces)
            self._track_backward(TrackletState().add_faces(new_faces))

    def _track_forward(self) -> None:
        """Advance the tracklets to the last buffered frame."""
        frames = list(self._frame_buffer)[-self._untracked_count - 1 :]
        self._untracked_count = 0
        while len(frames) > 1 and len(self._tracklets.faces):
            indices, result = self._track_batch(frames, self._tracklets)
            self._record_faces(frames, indices, result.faces, result.is_visible, result.ttl_seconds)
            frames = frames[indices[-1] :]
            self._tracklets = result.get_final_state(result.active_indices)

    def _track_backward(self, tracklets: TrackletState) -> None:
        """Track new faces backward from the last buffered frame, until each disappears or meets a recorded face."""
        frames = list(self._frame_buffer)[::-1]
        while len(frames) > 1 and len(tracklets.faces):
            indices, result = self._track_batch(frames, tracklets)
            is_new = np.logical_and.accumulate(
                [get_new_face_mask(faces, frames[index].faces) for faces, index in zip(result.faces, indices)]
            )
            self._record_faces(frames, indices, result.faces, result.is_visible & is_new, result.ttl_seconds)
            frames = frames[indices[-1] :]
            tracklets = result.get_final_state(result.active_indices[is_new[-1, result.active_indices]])

    def _track_batch(self, frames: list[_BufferedFrame], tracklets: TrackletState) -> tuple[list[int], TrackletResult]:
        """Track `tracklets` from `frames[0]` through one batch. Return the indices of the visited frames too.

        Visited frames are one stride apart, or closer while the faces move fast. The last of `frames` is never omitted.
        """
        stride = min(self._stride, tracklets.max_stride)
        indices: list[int] = []
        frame_offsets = [0]
        for index in range(1, len(frames)):
            offset = abs(frames[index].number - frames[0].number)
            if indices and offset > _MAX_BATCH_FRAMES:
                break
            if offset - frame_offsets[-1] >= stride or index == len(frames) - 1:
                indices.append(index)
                frame_offsets.append(offset)
        images = [frames[index].detector_image for index in [0, *indices]]
        result = self._tracker.track_faces(images, np.array(frame_offsets), tracklets)
        return indices[: len(result.faces)], result

    def _record_faces(
        self, frames: list[_BufferedFrame], indices: list[int], faces: Faces, is_visible: Mask, ttl_seconds: FloatArray
    ) -> None:
        """Record the detections and head crops of k tracklets in the n frames at `indices`.

        `faces` is (n, k, FACE_COLUMN_COUNT). `is_visible` and `ttl_seconds` are (n, k).
        """
        source_frames = [frames[indices[row]] for row in np.nonzero(is_visible)[0].tolist()]
        detections = describe_faces([buffered.frame.picture for buffered in source_frames], faces[is_visible])
        detections["frame"] = [buffered.number for buffered in source_frames]
        detections["face"] = _to_relative_coordinates(faces[is_visible], frames[0].detector_image)
        self._observations.add_detections(detections)

        for row, (previous_index, index) in enumerate(zip([0, *indices], indices)):
            visible_faces = faces[row][is_visible[row]]
            # A frame that the stride omitted gets the faces of the next visited frame.
            for buffered in frames[min(previous_index + 1, index) : index + 1]:
                buffered.faces = np.concatenate([buffered.faces, visible_faces])
            frame_step = max(abs(frames[index].number - frames[previous_index].number), 1)
            self._record_head_crops(frames[index], frame_step, visible_faces, ttl_seconds[row][is_visible[row]])

    def _record_head_crops(
        self, buffered: _BufferedFrame, frame_step: int, faces: Faces, ttl_seconds: FloatArray
    ) -> None:
        """Crop the confident `faces` whose crop interval has elapsed within the last `frame_step` frames."""
        is_regular_crop_due = buffered.scene_offset % self._crop_interval < frame_step
        is_tentative_crop_due = buffered.scene_offset % self._tentative_crop_interval < frame_step
        if not is_regular_crop_due and not is_tentative_crop_due:
            return
        is_due = (ttl_seconds < MAX_TTL_SECONDS) | is_regular_crop_due
        for face in faces[is_due & (faces[:, LOGIT] > self._logit_threshold)]:
            relative_face = _to_relative_coordinates(face, buffered.detector_image)
            jpeg = encode_head_crop(buffered.frame.picture, face)
            color_space = buffered.frame.picture.color_space
            row = (buffered.number, relative_face, jpeg, (color_space.red_weight, color_space.blue_weight))
            self._observations.add_head_crops(np.array([row], HEAD_CROP_DTYPE))


def _to_relative_coordinates(faces: Faces | FaceRow, image: YuvImage) -> Faces | FaceRow:
    """Convert `faces` from pixels to fractions of the width and height of `image`."""
    width, height = image.size
    return scale_faces(faces, 1 / width, 1 / height)
