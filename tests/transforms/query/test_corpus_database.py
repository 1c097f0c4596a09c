import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from facetracks import InputError, UsageError
from facetracks.pipelines.cli.query import run_query
from facetracks.transforms.export.clips import CLIPS_SCHEMA
from facetracks.transforms.query.corpus_database import CorpusDatabase


@pytest.fixture
def corpus_directory(tmp_path):
    (tmp_path / "clips").mkdir()
    rows = [{"status": "exported", "text": "good evening", "frames": 50}, {"status": "rejected"}]
    pq.write_table(pa.Table.from_pylist(rows, CLIPS_SCHEMA), tmp_path / "clips/clips.parquet")
    return tmp_path


def test_query_command_runs_sql_on_clips(corpus_directory, capfd):
    run_query(str(corpus_directory), "SELECT text, frames FROM clips WHERE status = 'exported'", format="csv")

    assert capfd.readouterr().out.splitlines() == ['"text","frames"', '"good evening",50']


def test_query_command_lists_columns_and_valid_examples(corpus_directory, capsys):
    run_query(str(corpus_directory))

    columns, examples = capsys.readouterr().out.split("Examples")
    assert ", ".join(CLIPS_SCHEMA.names) in columns
    for line in examples.strip().splitlines():
        assert len(CorpusDatabase(corpus_directory).stream(line.strip(' "')).read_all()) == 1


@pytest.mark.parametrize(("query", "expected_message"), [("FROM faces", "faces"), ("faces-at", "only to an index")])
def test_query_command_rejects_index_query(corpus_directory, query, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        run_query(str(corpus_directory), query)


def test_corpus_database_names_damaged_file(corpus_directory):
    (corpus_directory / "clips/clips.parquet").write_bytes(b"PAR1")

    with pytest.raises(InputError, match=r"clips\.parquet: not a valid Parquet file"):
        CorpusDatabase(corpus_directory)
