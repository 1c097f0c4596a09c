import os
import subprocess
import sys

import pytest

# The hook exits before ONNX Runtime loads, so even a failing test sends no telemetry.
IMPORT_SCRIPT = """
import os, sys

def exit_on_onnxruntime_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(exit_on_onnxruntime_import)
import facetracks.models.{module}
"""


@pytest.mark.parametrize("module", ["detection.cascade", "appearance.embedder"])
def test_telemetry_is_disabled_before_onnxruntime_import(module):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", IMPORT_SCRIPT.format(module=module)]

    result = subprocess.run(command, env=environment, capture_output=True)

    assert result.stderr == b"1\n"
