"""Names of Beam runners."""

_LOCAL_RUNNERS = {"direct", "fnapi", "switchingdirect"}


def normalize_runner_name(name: str | None) -> str:
    """Return the short, lowercase form of a `--runner` value: "dask" for `apache_beam.runners.dask...DaskRunner`."""
    return (name or "direct").rpartition(".")[2].lower().removesuffix("runner")


def is_local_runner_name(name: str | None) -> bool:
    return normalize_runner_name(name) in _LOCAL_RUNNERS
