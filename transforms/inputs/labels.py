"""The labels file: a CSV file with one row for each face in a directory of images."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import (
    BOX,
    EYES,
    FACE_COLUMN_COUNT,
    GEOMETRY,
    HEIGHT,
    LANDMARKS,
    LEFT_EYE_X,
    NO_FACES,
    RIGHT_EYE_X,
    WIDTH,
    FaceRow,
    Faces,
)
from facetracks.models.labels import IGNORE, LANDMARK_WEIGHT
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.models.training.data.labeled_image import estimate_boxes_from_landmarks
from facetracks.transforms import storage
from facetracks.transforms.inputs.csv_reader import (
    PATH_COLUMN_NAMES,
    CsvError,
    Row,
    normalize_column_name,
    read_candidate_tables,
    translate_errors,
    validate_quotes,
)
from facetracks.transforms.inputs.path_lookup import PathLookup, normalize_name

_COLUMN_ALIASES = dict.fromkeys(PATH_COLUMN_NAMES, "image") | {"width": "w", "height": "h"}
# The box and each landmark must be given completely or not at all.
_COLUMN_GROUPS = (BOX, *(slice(start, start + 2) for start in range(LANDMARKS.start, LANDMARKS.stop, 2)))
_TRUE_VALUES = {"1", "true", "yes", "y", "x"}
_FALSE_VALUES = {"", "0", "false", "no", "n"}
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?P<separator>[,.])\d{3}")
_MAX_COORDINATE_PIXELS = 1e6


@dataclass(frozen=True)
class _LabelTable:
    column_names: list[str]
    rows: list[Row]  # the non-empty rows below the header
    thousands_separators: str  # the characters that may group digits in this file

    def get_cells_by_name(self, row: Row) -> dict[str, str]:
        """Return the cells of `row` by column name. Cells that a short row lacks are empty."""
        return dict.fromkeys(self.column_names, "") | dict(zip(self.column_names, row.cells))


def read_labels(labels_file: storage.PathLike, directory: str, image_paths: Sequence[str]) -> dict[str, Faces]:
    """Return the labels of each of `image_paths`, which are under `directory`. An image without a row has no faces.

    Labels have the layout of `LabeledImage.labels`. Raise `UsageError`, with the line number, for an invalid row.
    """
    path = storage.resolve_path(labels_file)
    lookup = PathLookup(image_paths, directory)
    labels_by_image = {image_path: [NO_FACES] for image_path in image_paths}
    with translate_errors(path):
        table = _read_table(path)
        stale_prefix = _find_stale_prefix([table.get_cells_by_name(row)["image"] for row in table.rows], lookup)
        for row in table.rows:
            validate_quotes(row, lookup)
            try:
                _validate_cell_count(row, table.column_names)
                cells = table.get_cells_by_name(row)
                label = _parse_label(cells, table.thousands_separators)
                image_path = _find_image(cells["image"], stale_prefix, lookup)
            except CsvError as error:
                raise CsvError(f"line {row.line_number}: {error}") from None
            if label is not None:
                labels_by_image[image_path].append(label)
    return {image_path: _drop_duplicates(np.vstack(labels)) for image_path, labels in labels_by_image.items()}


def _read_table(path: str) -> _LabelTable:
    """Return the table below the first row that has the required column names. Title rows may precede that row."""
    for delimiter, rows in read_candidate_tables(path):
        for index, header in enumerate(rows):
            column_names = [_COLUMN_ALIASES.get(name, name) for name in map(normalize_column_name, header.cells)]
            if not _has_required_columns(column_names):
                continue
            _validate_unique_columns(column_names, header.line_number)
            # Concatenated files repeat their header.
            data_rows = [row for row in rows[index + 1 :] if any(row.cells) and row.cells != header.cells]
            # Locales that delimit with a semicolon may group digits with a period.
            thousands_separators = ",." if delimiter == ";" else ","
            return _LabelTable(column_names, data_rows, thousands_separators)
    raise CsvError(
        f"no header row has the column image and either {', '.join(GEOMETRY_NAMES[BOX])} "
        f"or {', '.join(GEOMETRY_NAMES[EYES])}"
    )


def _has_required_columns(column_names: Sequence[str]) -> bool:
    has_box = all(name in column_names for name in GEOMETRY_NAMES[BOX])
    has_eyes = all(name in column_names for name in GEOMETRY_NAMES[EYES])
    return "image" in column_names and (has_box or has_eyes)


def _validate_unique_columns(column_names: Sequence[str], line_number: int) -> None:
    for name in ("image", "ignore", *GEOMETRY_NAMES):
        if column_names.count(name) > 1:
            raise CsvError(f"line {line_number}: duplicate column name {name}")


def _validate_cell_count(row: Row, column_names: Sequence[str]) -> None:
    if any(row.cells[len(column_names) :]):
        raise CsvError(
            f"the row has more cells ({len(row.cells)}) than the header ({len(column_names)}); "
            "quote values that contain the delimiter"
        )


def _find_stale_prefix(image_names: Sequence[str], lookup: PathLookup) -> str:
    """Return the directory prefix whose removal makes the most of `image_names` match, or "" if none is needed.

    The names have such a prefix if the directory was moved after the labels file was written.
    """
    unmatched_names = [normalize_name(name) for name in image_names if name not in lookup]
    if not unmatched_names:
        return ""

    def count_matches(prefix: str) -> int:
        return sum(name.removeprefix(prefix) in lookup for name in unmatched_names)

    first_name = unmatched_names[0]
    prefixes = [first_name[: slash.end()] for slash in re.finditer("/", first_name)]
    return max(prefixes, key=count_matches, default="")


def _find_image(image_name: str, stale_prefix: str, lookup: PathLookup) -> str:
    """Return the only path in `lookup` that `image_name` matches once `stale_prefix` is removed."""
    paths = lookup.find_paths(normalize_name(image_name).removeprefix(stale_prefix))
    if not paths:
        raise CsvError(f"image {image_name!r} is not in the directory")
    if len(paths) > 1:
        raise CsvError(f"image {image_name!r} matches {len(paths)} images; give more of its path")
    return paths[0]


def _parse_label(cells: Mapping[str, str], thousands_separators: str) -> FaceRow | None:
    """Return the label in one row's `cells`, or None if the row only names an image or ignores an empty box."""
    label = np.empty(FACE_COLUMN_COUNT, np.float32)
    label[GEOMETRY] = [_parse_coordinate(name, cells.get(name, ""), thousands_separators) for name in GEOMETRY_NAMES]
    is_ignored = _parse_ignore_flag(cells.get("ignore", ""))
    label[LANDMARK_WEIGHT] = IGNORE if is_ignored else 1.0
    if np.isnan(label[GEOMETRY]).all() and not is_ignored:
        return None

    _validate_completeness(label)
    is_box_estimated = bool(np.isnan(label[BOX]).all())
    if is_box_estimated:
        label[BOX] = estimate_boxes_from_landmarks(label[np.newaxis])[0]
    if is_ignored:
        return label if min(label[WIDTH], label[HEIGHT]) > 0 else None

    _validate_size(label, is_box_estimated)
    _validate_eyes(label)
    if label[LEFT_EYE_X] > label[RIGHT_EYE_X]:  # the file names the eyes from the subject's point of view
        left_eye, right_eye = label[EYES].reshape(2, 2)
        label[EYES] = np.concatenate([right_eye, left_eye])
    return label


def _parse_coordinate(column_name: str, cell: str, thousands_separators: str) -> float:
    """Return the pixel value in `cell`, which may use a decimal comma, or NaN if the value is missing."""
    text = cell.lower().replace("\N{MINUS SIGN}", "-")
    if text in _MISSING_VALUES:
        return np.nan
    grouped_number = _GROUPED_NUMBER.fullmatch(text)
    if grouped_number and grouped_number["separator"] in thousands_separators:
        raise CsvError(
            f"{column_name} is {cell}, where {grouped_number['separator']!r} may be a decimal mark or a thousands "
            "separator; write it with fewer than 3 decimals and no thousands separator"
        )
    if _NUMBER.fullmatch(text):
        value = float(text.replace(",", "."))
        if abs(value) <= _MAX_COORDINATE_PIXELS:
            return value
    raise CsvError(f"{column_name} must be a number of pixels, got {cell!r}")


def _parse_ignore_flag(cell: str) -> bool:
    text = re.sub(r"[.,]0+$", "", cell.lower())  # a numeric column may be exported as 1.0
    if text not in _TRUE_VALUES | _FALSE_VALUES:
        raise CsvError(f"ignore must be 0 or 1, got {cell!r}")
    return text in _TRUE_VALUES


def _validate_completeness(label: FaceRow) -> None:
    """Raise `CsvError` if the box or a landmark is partly NaN, or if `label` has neither a box nor both eyes."""
    is_missing = np.isnan(label)
    for group in _COLUMN_GROUPS:
        if is_missing[group].any() and not is_missing[group].all():
            raise CsvError(f"{GEOMETRY_NAMES[group][is_missing[group].argmax()]} is missing")
    if is_missing[BOX].any() and is_missing[EYES].any():
        raise CsvError("a face needs a box or both eyes")


def _validate_size(label: FaceRow, is_box_estimated: bool) -> None:
    """Raise `CsvError` if the face is empty, or so small that its coordinates must be fractions of the image."""
    width, height = label[WIDTH], label[HEIGHT]
    if min(width, height) <= 0:
        raise CsvError(f"w and h must be greater than 0, got {width:g} and {height:g}")
    if max(width, height) <= 1:
        raise CsvError(f"w and h must be in pixels, not a fraction of the image, got {width:g} and {height:g}")
    left_eye, right_eye = label[EYES].reshape(2, 2)
    if is_box_estimated and np.abs(right_eye - left_eye).max() < 1:
        raise CsvError(
            "the eyes are less than 1 pixel apart; coordinates must be in pixels, not a fraction of the image"
        )


def _validate_eyes(label: FaceRow) -> None:
    """Raise `CsvError` if the eyes look like placeholders, such as 0 or -1. Eyes that are NaN pass."""
    eyes = label[EYES].reshape(2, 2)
    left_eye, right_eye = eyes
    top_left, size = label[BOX].reshape(2, 2)
    offsets_from_center = np.abs(eyes - top_left - size / 2)
    if (left_eye == right_eye).all() or (offsets_from_center > size.max()).any():
        raise CsvError("the eyes coincide or are far from the box; leave unknown coordinates empty")


def _drop_duplicates(labels: Faces) -> Faces:
    """Return the first occurrence of each label, in the original order."""
    _, first_indices = np.unique(np.nan_to_num(labels), axis=0, return_index=True)
    return np.asarray(labels[np.sort(first_indices)])
