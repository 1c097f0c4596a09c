"""A list that computes its items on access, and is pickled without them unless a user has changed them."""

import contextvars
from abc import abstractmethod
from collections.abc import Iterator, MutableSequence
from functools import cached_property
from typing import Any

from facetracks.transforms import storage


class LazySequence[Item](MutableSequence[Item]):
    """Iteration streams the items. `len`, indexing and changes compute all of them once, and keep them."""

    @abstractmethod
    def generate_items(self) -> Iterator[Item]: ...

    @property
    @abstractmethod
    def storage_options(self) -> storage.StorageOptions:
        """The options with which `generate_items` reads files."""

    def get_components(self, item: Item) -> list[object]:
        """Return the objects of `item` that a user can replace in place."""
        return [item]

    @property
    def is_modified(self) -> bool:
        if "_items" not in vars(self):
            return False
        return list(map(id, self._list_components(self._items))) != list(map(id, vars(self)["_original_components"]))

    def __iter__(self) -> Iterator[Item]:
        # As a generator, this runs after `list` has called `len`, so `list(sequence)` computes the items only once.
        yield from self._items if "_items" in vars(self) else self.stream_items()

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._items[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._items[index]

    def insert(self, index: int, value: Item) -> None:
        self._items.insert(index, value)

    def __bool__(self) -> bool:
        return any(True for _ in self)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_modified:
            return list, (self._items,)
        return type(self), tuple(value for name, value in vars(self).items() if not name.startswith("_"))

    def stream_items(self) -> Iterator[Item]:
        """Yield the items as computed, without keeping them."""
        # A private context keeps the storage options from leaking to the caller between items.
        with storage.use_options(self.storage_options):
            context = contextvars.copy_context()
        items = self.generate_items()
        while (item := context.run(next, items, None)) is not None:
            yield item

    @cached_property
    def _items(self) -> list[Item]:
        items = list(self.stream_items())
        vars(self)["_original_components"] = self._list_components(items)
        return items

    def _list_components(self, items: list[Item]) -> list[object]:
        return [component for item in items for component in self.get_components(item)]
