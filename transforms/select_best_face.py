"""`SelectBestFace`: marks one face in each frame."""

import apache_beam as beam

from facetracks.transforms.indexing.elements import SELECT_BEST_FACE, FaceTracks


@beam.typehints.with_input_types(FaceTracks)
@beam.typehints.with_output_types(FaceTracks)
class SelectBestFace(beam.PTransform):  # type: ignore[misc]
    """Sets `is_best` on the speaker in each frame, or else on the most prominent face. Otherwise it is all false."""

    def expand(self, files: beam.PCollection[FaceTracks]) -> beam.PCollection[FaceTracks]:
        return files | beam.Map(_add_best_face_selection)


def _add_best_face_selection(tracks: FaceTracks) -> FaceTracks:
    return tracks.add_operation(SELECT_BEST_FACE)
