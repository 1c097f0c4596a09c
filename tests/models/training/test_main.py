import pytest
import typer
from typer.testing import CliRunner

from facetracks.models.serialization import deserialize_model
from facetracks.models.training.__main__ import train_weights
from facetracks.models.training.baselines import bundled
from tests.support.training import create_training_images


def run_training(*arguments):
    app = typer.Typer(rich_markup_mode=None)
    app.command()(train_weights)
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--method", "lda"], "requires --component baselines, got cascade"),
        (["--component", "baselines", "--method", "default"], "got 'default'"),
        (["--component", "baselines", "--method", "lda", "--method", "gmm"], "requires exactly one --method, got 2"),
    ],
)
def test_train_weights_rejects_invalid_options(tmp_path, options, expected_message):
    result = run_training(tmp_path, "--output", tmp_path / "model.npz", *options)

    assert result.exit_code == 2
    assert expected_message in result.output


def test_train_weights_writes_selected_baseline(tmp_path, monkeypatch, single_thread):
    monkeypatch.setattr(bundled, "load_corpus", lambda *_: create_training_images()[:2])
    output_path = tmp_path / "lda.npz"

    result = run_training(tmp_path, "--component", "baselines", "--method", "lda", "--output", output_path)

    assert result.exit_code == 0, result.exception
    assert deserialize_model(output_path.read_bytes()).method == "lda"
