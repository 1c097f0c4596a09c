"""Selects the variant of an HLS stream, and another one when that fails."""

from collections import Counter
from collections.abc import Mapping

from facetracks.transforms.live.block import StreamInterruptedError
from facetracks.transforms.live.hls_loader import Downloader, MediaLoader
from facetracks.transforms.live.hls_playlist import (
    AudioRendition,
    MediaPlaylist,
    MultivariantPlaylist,
    Variant,
    parse_playlist,
)

_FAILURES_PER_RANK = 2  # one missing segment is no reason to read a worse variant
_FALLBACK_SECONDS = 600  # after which a better variant is tried again


class VariantSelector:
    """Loads the multivariant playlist only at the start and after a failure: each load may start a new session."""

    def __init__(self, downloader: Downloader, url: str, first_response: tuple[str, bytes]) -> None:
        """`first_response` is the final URL and the body of a request for `url` that has just been made."""
        self._downloader = downloader
        self._clock = downloader.clock
        self._url = url
        self._unused_response: tuple[str, bytes] | None = first_response
        self._variants: tuple[Variant, ...] = ()  # empty if `url` is a media playlist
        self._variables: Mapping[str, str] = {}
        self._loaders: dict[str, MediaLoader] = {}  # by URL, so that reload intervals hold across selections
        self._failure_counts: Counter[int] = Counter()  # by index in `_variants`, since the latest segment
        self._index = 0
        self._selected_at = 0.0

    @property
    def audio_renditions(self) -> tuple[AudioRendition, ...]:
        return self._variants[self._index].audio_renditions if self._variants else ()

    @property
    def has_untried_backup(self) -> bool:
        return any(
            index != self._index and variant.rank == self._variants[self._index].rank
            for index, variant in enumerate(self._variants)
            if not self._failure_counts[index]
        )

    @property
    def should_retry_best_variant(self) -> bool:
        is_fallback = bool(self._variants) and self._variants[self._index].rank < self._variants[0].rank
        return is_fallback and self._clock.get_monotonic_time() - self._selected_at > _FALLBACK_SECONDS

    def record_failure(self) -> None:
        self._failure_counts[self._index] += 1

    def record_success(self) -> None:
        self._failure_counts.clear()

    def get_loader(self, url: str) -> MediaLoader:
        if url not in self._loaders:
            self._loaders[url] = MediaLoader(self._downloader, url, self._variables)
        return self._loaders[url]

    def select_variant(self) -> MediaLoader:
        """Return the loader of the best variant whose playlist loads, preferring those that have failed least."""
        if self._url not in self._loaders:
            self._load_top_playlist()
        if not self._variants:
            return self._loaders[self._url]
        errors = []
        for index in sorted(range(len(self._variants)), key=self._get_priority):
            loader = self.get_loader(self._variants[index].url)
            loader.reload_if_due()
            if loader.is_loaded and not loader.error:
                self._index = index
                self._selected_at = self._clock.get_monotonic_time()
                return loader
            errors.append(loader.error or "the playlist is invalid")
        self._failure_counts.clear()  # the outage is not specific to a variant
        raise StreamInterruptedError(errors[0])

    def _get_priority(self, index: int) -> tuple[float, ...]:
        """Return a sort key that is lowest for the variant to try first."""
        height, bandwidth = self._variants[index].rank
        failure_count = self._failure_counts[index]
        return failure_count // _FAILURES_PER_RANK, -height, -bandwidth, failure_count

    def _load_top_playlist(self) -> None:
        final_url, data = self._unused_response or self._downloader.download(self._url)
        self._unused_response = None
        playlist = parse_playlist(data, final_url)
        match playlist:
            case MediaPlaylist():
                self._variants = ()
                self.get_loader(self._url).set_playlist(playlist, self._clock.get_monotonic_time())
            case MultivariantPlaylist():
                self._variants = playlist.variants
                self._index = min(self._index, len(playlist.variants) - 1)
                urls = {rendition.url for variant in playlist.variants for rendition in variant.audio_renditions}
                urls |= {variant.url for variant in playlist.variants}
                if playlist.variables != self._variables:
                    urls.clear()
                self._loaders = {url: loader for url, loader in self._loaders.items() if url in urls}
                self._variables = playlist.variables
