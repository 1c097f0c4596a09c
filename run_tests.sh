#!/usr/bin/env bash
# Sets up, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
scripts/setup.sh dev
# Many tests wait for a server or a stream, so four processes keep two cores busy. Thread pools would only spin.
export OMP_NUM_THREADS=1
# Without this, each of the processes would compile the same kernels.
.venv/bin/python -c 'from facetracks.transforms.indexing.steps import warm_up; warm_up()'
exec .venv/bin/python -m pytest --numprocesses 4 --dist loadfile "$@"
