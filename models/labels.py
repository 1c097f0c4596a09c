"""The layout of face labels, which training and evaluation share."""

from facetracks.models.arrays import LOGIT, Array

# Labels have the columns of `Faces`, with the loss weight of the landmarks instead of the logit. An unknown landmark is
# NaN. A negative weight marks a region to ignore, which is neither a positive nor a negative example.
type Labels = Array
type LabelRow = Array
LANDMARK_WEIGHT = LOGIT
IGNORE = -1.0
