"""`PrescreenSkin`: restricts face searches to skin-colored regions."""

from dataclasses import replace

import apache_beam as beam

from facetracks.transforms.indexing.elements import FrameRun, SkinMaskOperation


@beam.typehints.with_input_types(FrameRun)
@beam.typehints.with_output_types(FrameRun)
class PrescreenSkin(beam.PTransform):  # type: ignore[misc]
    """Makes `ScoreFaces` reject windows without skin color, in the searches between full ones.

    Without this transform, or with `Settings(skin_prescreen=False)`, there is no prescreen.
    """

    def expand(self, runs: beam.PCollection[FrameRun]) -> beam.PCollection[FrameRun]:
        return runs | beam.Map(_add_skin_prescreen)


def _add_skin_prescreen(run: FrameRun) -> FrameRun:
    settings = run.task.source.settings
    if not settings.skin_prescreen:
        return run
    return replace(run.add_operation(SkinMaskOperation(settings)), has_skin_prescreen=True)
