#!/usr/bin/env bash
# Create .venv in the checkout and install facetracks into it: setup.sh EXTRAS
# It exits at once if the installation is up to date.
set -euo pipefail
cd "$(dirname "$0")/.."
extras=$1
python_version=$(<.python-version) # the newest for which Beam and ONNX Runtime have builds
stamp_file=".venv/installed-$extras"
expected_stamp="$PWD $python_version $(cksum <pyproject.toml)"
[[ -x .venv/bin/facetracks && -f $stamp_file && $(<"$stamp_file") == "$expected_stamp" ]] && exit

has_required_version() { [[ $("$1" --version 2>/dev/null) == "Python $python_version."* ]]; }

create_venv() {
    for python in "python$python_version" python3; do
        if has_required_version "$python"; then
            "$python" -m venv --clear .venv
            return
        fi
    done
    echo "facetracks needs Python $python_version, which is not on PATH." >&2
    exit 1
}

if ! has_required_version .venv/bin/python || ! .venv/bin/python -m pip --version &>/dev/null; then
    create_venv
fi
echo "Installing into .venv ..." >&2
.venv/bin/python -m pip install --quiet --disable-pip-version-check uv
# uv is much faster than pip, but does not read pip's configuration, which some networks require.
.venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python --editable ".[$extras]" ||
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$extras]"
# An editable install does not compile the project's own modules.
.venv/bin/python -m compileall -q facetracks/__init__.py models pipelines transforms
echo "$expected_stamp" >"$stamp_file"
