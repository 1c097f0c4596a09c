"""The report's data files.

A data file is a script that passes a JSON value to the page, because a page opened from the file system can load
scripts but cannot fetch files. Its name is a digest of its content, or of its inputs, so an existing file is current.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from facetracks.pipelines.outputs import replace_atomically

# A digest with any suffix, a temporary file, or a file of release 0.4.0. Other files are the user's.
_GENERATED_FILE_NAME = re.compile(r"\.?[0-9a-f]{32}\b.*|archive\.js|captions\.js")


def compute_name(*inputs: object) -> str:
    """Return the base name of a file that depends only on `inputs`, which must have a stable `repr`."""
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def delete_stale_files(directory: Path, current_file_names: Collection[str]) -> None:
    """Delete the files that a report generated in `directory`, except `current_file_names`."""
    for file_name in os.listdir(directory):
        if file_name not in current_file_names and _GENERATED_FILE_NAME.fullmatch(file_name):
            (directory / file_name).unlink()


class DataDirectory:
    """The data files of a report, and the cache files from which the next run reuses results.

    Methods take base names. Each file that is written or reused is recorded, and `delete_unused_files` keeps only
    those.
    """

    def __init__(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        self._path = path
        self._existing_file_names = set(os.listdir(path))
        self._used_file_names: set[str] = set()

    def write_data(self, value: Any, name: str | None = None) -> str:
        """Write a data file and return its name, which defaults to a digest of `value`."""
        text = json.dumps(value, separators=(",", ":"))
        name = name or compute_name(text)
        if not self._reuse_files([f"{name}.js"]):
            # A browser parses JSON faster than an object literal.
            self._write_file(f"{name}.js", f"receiveData(JSON.parse({json.dumps(text)}));\n")
        return name

    def reuse_data(self, names: Collection[str]) -> bool:
        """Return whether all the data files in `names` exist, and if so record them as used."""
        return self._reuse_files([f"{name}.js" for name in names])

    def write_cache(self, name: str, value: Any, data_names: Collection[str]) -> None:
        """Store `value`, which is valid while the data files in `data_names` exist."""
        self._write_file(f"{name}.json", json.dumps({"value": value, "data_names": list(data_names)}))

    def read_cache(self, name: str) -> Any:
        """Return the value that `write_cache` stored, or None if it or one of its data files is missing."""
        try:
            entry = json.loads((self._path / f"{name}.json").read_bytes())
        except FileNotFoundError, ValueError:
            return None
        is_complete = self.reuse_data(entry["data_names"]) and self._reuse_files([f"{name}.json"])
        return entry["value"] if is_complete else None

    def read_data(self, name: str) -> Any:
        script = (self._path / f"{name}.js").read_text("utf-8")
        return json.loads(json.loads(script[script.index('"') : script.rindex('"') + 1]))

    def delete_unused_files(self) -> None:
        delete_stale_files(self._path, self._used_file_names)

    def _reuse_files(self, file_names: Collection[str]) -> bool:
        are_present = self._existing_file_names.issuperset(file_names)
        if are_present:
            self._used_file_names.update(file_names)
        return are_present

    def _write_file(self, file_name: str, text: str) -> None:
        write_text(self._path / file_name, text)
        self._existing_file_names.add(file_name)
        self._used_file_names.add(file_name)
