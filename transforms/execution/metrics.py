"""Beam counters."""

from apache_beam.metrics import Metrics

NAMESPACE = "facetracks"


def increment_counter(name: str, amount: int = 1) -> None:
    """Add `amount` to a counter. Beam records it only if this runs on the DoFn's own thread."""
    Metrics.counter(NAMESPACE, name).inc(amount)
