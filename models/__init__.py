"""Numerical models and their training. This package imports neither Beam nor PyAV."""

import os

# By default ONNX Runtime stores a machine identifier and sends usage telemetry to Microsoft. It reads this variable
# when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
