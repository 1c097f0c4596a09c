"""Export of selected appearances for editors: full-frame clips, edit lists and thumbnails."""

# The module that worker processes import at start-up. It is named here so that callers need not import the codecs.
ENCODING_MODULE = "facetracks.transforms.editing.clip_encoding"
