import numpy as np
import pytest

from facetracks.transforms.detection.observations import Observations


@pytest.mark.parametrize("array_name", ["frame_records", "unknown"])
def test_from_arrays_rejects_other_layout(array_name):
    arrays = vars(Observations.create_lost_frames(3)) | {array_name: np.zeros(3, [("position", "i8")])}

    with pytest.raises(ValueError, match="unexpected array names or dtypes"):
        Observations.from_arrays(arrays)
