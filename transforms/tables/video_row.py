"""Rows of `videos`, for files and for live streams."""

from typing import Any

import pyarrow as pa

from facetracks.transforms.core.model_loader import get_model_name
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.tables.schemas import SCHEMAS

type VideoRow = dict[str, Any]


def build_video_row(video_id: str, path: str, settings: Settings, /, **columns: Any) -> VideoRow:
    """Return a row with every column. `columns` replace the defaults, but not the three named parameters."""
    defaults = dict.fromkeys(SCHEMAS["videos"].names) | {"frames": 0, "duration": 0.0, "track_count": 0}
    identity = {"video_id": video_id, "path": path, "model": get_model_name(settings), "settings": settings.to_json()}
    return defaults | columns | identity


def to_videos_table(row: VideoRow) -> pa.Table:
    return pa.Table.from_pylist([row], SCHEMAS["videos"])


def compute_fps(frame_count: int, duration: float) -> float | None:
    return round(frame_count / duration, 4) if frame_count else None


def get_status(frame_count: int, has_errors: bool) -> str:
    if not frame_count:
        return "failed"
    return "partial" if has_errors else "ok"
