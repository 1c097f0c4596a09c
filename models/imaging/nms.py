"""Non-maximum suppression (NMS) of overlapping boxes and duplicate faces."""

import numpy as np

from facetracks.models.arrays import HEIGHT, LOGIT, WIDTH, Boxes, Faces, Indices, Mask, X, Y
from facetracks.models.imaging.geometry import compute_intersection_area, to_square_boxes, to_windows
from facetracks.models.numeric.jit import jit_kernel

SAME_FACE_IOU = 0.4  # above this, two tracked faces are the same face
_SAME_FACE_CONTAINMENT = 0.75
_DUPLICATE_IOU = 0.3  # above this, two detections in one image are the same face
_DUPLICATE_CONTAINMENT = 0.6
_MIN_OVERLAPPING_LOGIT = 4.0
_BOXES_PER_GRID_CELL = 64
_END_OF_LIST = -1


@jit_kernel
def suppress_non_maxima(boxes: Boxes, order: Indices, max_iou: float, max_containment: float) -> Indices:
    """Run greedy NMS over `boxes` in `order`, and return the indices that are kept.

    A box is suppressed if its IoU with a kept box exceeds `max_iou`, or if their intersection exceeds `max_containment`
    of the smaller box's area.
    """
    # A box is compared only with the kept boxes in the grid cells that it touches. Each cell has a linked list of them.
    grid_size = int(np.sqrt(len(order) / _BOXES_PER_GRID_CELL)) + 1
    first_cells, last_cells, max_node_count = _compute_cell_ranges(boxes, order, grid_size)
    head_nodes = np.full((grid_size, grid_size), _END_OF_LIST)
    next_nodes = np.empty(max_node_count, np.int64)
    node_box_indices = np.empty(max_node_count, np.int64)
    node_count = 0
    kept = np.empty(len(order), np.int64)
    kept_count = 0
    for rank, index in enumerate(order):
        area = boxes[index, WIDTH] * boxes[index, HEIGHT]
        is_suppressed = False
        for x in range(first_cells[rank, X], last_cells[rank, X] + 1):
            for y in range(first_cells[rank, Y], last_cells[rank, Y] + 1):
                node = head_nodes[x, y]
                while node != _END_OF_LIST and not is_suppressed:
                    kept_box = boxes[node_box_indices[node]]
                    node = next_nodes[node]
                    intersection = compute_intersection_area(boxes[index], kept_box)
                    kept_area = kept_box[WIDTH] * kept_box[HEIGHT]
                    exceeds_iou = intersection > max_iou * (area + kept_area - intersection)
                    is_suppressed = exceeds_iou or intersection > max_containment * min(area, kept_area)
        if is_suppressed:
            continue
        kept[kept_count] = index
        kept_count += 1
        for x in range(first_cells[rank, X], last_cells[rank, X] + 1):
            for y in range(first_cells[rank, Y], last_cells[rank, Y] + 1):
                next_nodes[node_count] = head_nodes[x, y]
                node_box_indices[node_count] = index
                head_nodes[x, y] = node_count
                node_count += 1
    return kept[:kept_count]


@jit_kernel
def _compute_cell_ranges(boxes: Boxes, order: Indices, grid_size: int) -> tuple[Indices, Indices, int]:
    """Locate the boxes of `order` in a square grid that spans them all.

    Return the (n, 2) x and y of each box's first cell, those of its last cell, and the total number of cells touched.
    """
    extent = 1.0
    for index in order:
        extent = max(extent, boxes[index, X], boxes[index, Y])
    first_cells = np.empty((len(order), 2), np.int64)
    last_cells = np.empty((len(order), 2), np.int64)
    total_cell_count = 0
    for rank, index in enumerate(order):
        cell_count = 1
        for axis in range(2):
            start = boxes[index, X + axis]
            end = start + boxes[index, WIDTH + axis]
            first = min(max(int(start / extent * grid_size), 0), grid_size - 1)
            last = min(max(int(end / extent * grid_size), first), grid_size - 1)
            first_cells[rank, axis] = first
            last_cells[rank, axis] = last
            cell_count *= last - first + 1
        total_cell_count += cell_count
    return first_cells, last_cells, total_cell_count


def suppress_faces(faces: Faces, min_logit: float, max_iou: float, max_containment: float) -> Faces:
    """Return the faces above `min_logit` whose windows pass `suppress_non_maxima`, by descending logit."""
    faces = faces[faces[:, LOGIT] > min_logit]
    order = np.argsort(-faces[:, LOGIT], kind="stable")
    boxes = to_square_boxes(to_windows(faces), 1.0)
    return np.asarray(faces[suppress_non_maxima(boxes, order, max_iou, max_containment)])


def suppress_duplicate_faces(faces: Faces, min_logit: float) -> Faces:
    """Return one detection per face above `min_logit`, by descending logit."""
    return suppress_faces(faces, min_logit, _DUPLICATE_IOU, _DUPLICATE_CONTAINMENT)


@jit_kernel
def get_unique_face_indices(faces: Faces, order: Indices) -> Indices:
    """Return the indices in `order` whose face does not duplicate an earlier one.

    Two people who cross may overlap more than two detections in one image, but only with a high logit: a second box on
    a forehead or a neck has a low one.
    """
    boxes = to_square_boxes(to_windows(faces), 1.0)
    indices = suppress_non_maxima(boxes, order, SAME_FACE_IOU, _SAME_FACE_CONTAINMENT)
    is_unique = faces[:, LOGIT] > _MIN_OVERLAPPING_LOGIT
    for index in suppress_non_maxima(boxes, indices, _DUPLICATE_IOU, _DUPLICATE_CONTAINMENT):
        is_unique[index] = True
    return np.asarray(indices[is_unique[indices]])


def get_new_face_mask(faces: Faces, known_faces: Faces) -> Mask:
    """Return which of `faces` duplicate neither one of `known_faces` nor an earlier one of `faces`."""
    all_faces = np.concatenate([known_faces, faces])
    is_unique = np.zeros(len(all_faces), np.bool_)
    is_unique[get_unique_face_indices(all_faces, np.arange(len(all_faces)))] = True
    return is_unique[len(known_faces) :]


def exclude_known_faces(faces: Faces, known_faces: Faces) -> Faces:
    return np.asarray(faces[get_new_face_mask(faces, known_faces)])
