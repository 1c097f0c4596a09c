from dataclasses import replace

import facetracks
from facetracks.models.serialization import serialize_model
from facetracks.transforms.core import model_loader


def test_staged_model_loads_without_the_original_file(tmp_path):
    bundled = model_loader.load_model(facetracks.Settings())
    one_round = replace(bundled, cascade=replace(bundled.cascade, rounds=bundled.cascade.rounds[:1]))
    model_path = tmp_path / "m.npz"
    model_path.write_bytes(serialize_model(one_round))
    settings = facetracks.Settings(model=model_path)
    model_name = model_loader.get_model_name(settings)

    staged_settings = model_loader.stage_models(str(tmp_path / "shared"), settings)
    model_path.unlink()

    assert len(model_loader.load_detector(staged_settings).cascade.rounds) == 1
    assert model_loader.get_model_name(staged_settings) == model_name
    assert staged_settings.to_json() == settings.to_json()
    assert model_name != model_loader.get_model_name(facetracks.Settings())
