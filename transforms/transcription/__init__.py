"""Speech recognition of an index's videos with Whisper."""

# The module that worker processes import at start-up. It is named here so that callers need not import the engine.
WORKER_MODULE = "facetracks.transforms.transcription.steps"
MAX_CHUNK_SECONDS = 600  # each chunk ends with a partly filled 30 s window, so shorter ones would waste time
