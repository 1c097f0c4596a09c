"""The manifests and label files that each training tool reads. Clips are exported rows of the `clips` table."""

from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.manifests import auto_avsr, av_hubert, lhotse, syncnet, webdataset
from facetracks.transforms.export.manifests.common import FileContents
from facetracks.transforms.export.tokenizer import Tokenizer


def build_manifests(corpus: Corpus, clips: list[Row], tokenizer: Tokenizer | None) -> dict[str, FileContents]:
    """Return the contents of each manifest of `clips`, by its path relative to `corpus`."""
    match corpus.options.format:
        case "auto-avsr":
            files = auto_avsr.generate_files(corpus, clips, tokenizer)
        case "av-hubert":
            files = av_hubert.generate_files(corpus, clips, tokenizer)
        case "syncnet":
            files = syncnet.generate_files(corpus, clips)
        case "lhotse":
            files = lhotse.generate_files(corpus, clips)
        case _:
            files = webdataset.generate_files(corpus, clips)
    return dict(files)
