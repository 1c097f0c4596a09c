"""Export of an index as a corpus of clips for audio-visual speech recognition, or as annotations for other tools."""

# The module that worker processes import at start-up. It is named here so that callers need not import the decoders.
EXTRACTION_MODULE = "facetracks.transforms.export.extraction"
