"""Events about items."""

from typing import Any

from crawlkit.model.events.base import Event
from crawlkit.model.values import unpack


class ItemData(Event, frozen=True):
    """An event that holds a whole item."""

    data: bytes
    request: int  # The id of the request whose page gave it.

    @property
    def item(self) -> dict[str, Any]:
        """A new copy of the item."""
        item: dict[str, Any] = unpack(self.data)
        return item


class ItemEvent(ItemData, frozen=True):
    """Something that outputs must know about an item."""

    key: bytes  # A hash of its `item_key`, if any.
    digest: bytes  # A hash of all but its volatile fields.
    content: bytes  # A hash of its `content_key`, if any.

    @property
    def identity(self) -> str:
        """What a database should know its row by."""
        return (self.key or self.digest).hex()


class ItemEmitted(ItemEvent, frozen=True):
    """The item was published."""

    update: bool = False  # It replaces an earlier run's item with the same identity.
    page: bytes = b""  # For a keyed item: the fingerprint of the request that gave it.
    # When the job first published its identity, and when its values last differed.
    first_seen: float = 0.0
    changed_at: float = 0.0
    announced: bool = False  # Consumers that take items as they come have had it, as ItemStaged.
    run: int = 0  # Set if its page is an earlier run's, as in `replay --commit`.


class ItemStaged(ItemData, frozen=True):
    """The item waits for its run's verdict. If it is published, an ItemEmitted follows."""

    key: bytes
    digest: bytes
    content: bytes
    is_blank: bool = False
    announced: bool = False  # Consumers that take items as they come get it now.
    update: bool = False

    def as_emitted(self) -> ItemEmitted:
        """The event as those consumers see it."""
        hashes = (self.key, self.digest, self.content)
        return ItemEmitted(self.seq, self.at, self.data, self.request, *hashes, update=self.update)


class ItemRemoved(ItemEvent, frozen=True):
    """A complete crawl no longer found the item. `item` is its last version."""


class ItemRetracted(ItemEvent, frozen=True):
    """The ItemEmitted at `emitted` was taken back, because its page has another result."""

    emitted: int
    update: bool = False  # That was an update.


class ItemUnchanged(ItemData, frozen=True):
    """An item equals an earlier run's. It is logged whole only if a plugin asks for that."""


class ItemDropped(Event, frozen=True):
    """An item was not published, as a repeat or because a step raised Drop."""

    request: int
    reason: str
    key: bytes = b""
    digest: bytes = b""  # With `key`, the earlier item that this one repeats.
    page: bytes = b""  # As in ItemEmitted.
    content: bytes = b""  # The `content_key` hash that it repeats.
