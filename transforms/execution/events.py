"""Progress events from pipeline steps to the code that started the pipeline."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

type EventHandler = Callable[..., object]

# Beam pickles every step, so a step cannot hold a callback. It holds a topic, which this table resolves.
_handlers_by_topic: dict[str, list[EventHandler]] = {}


@contextmanager
def subscribe(topic: str, handler: EventHandler) -> Iterator[None]:
    """Call `handler` with each event on `topic`. Events arrive only if the runner works in this process."""
    handlers = _handlers_by_topic.setdefault(topic, [])
    handlers.append(handler)
    try:
        yield
    finally:
        handlers.remove(handler)


def emit_event(topic: str, event: object) -> None:
    for handler in list(_handlers_by_topic.get(topic, ())):
        handler(event)
