"""Sends under keys that are remembered for a while, committed in groups."""

from collections.abc import Sequence
from functools import partial

from leasebus.store.database import Database
from leasebus.store.operations import deduplicating
from leasebus.store.operations.deduplicating import KeyedMessage, Original

from .catalog import Catalog
from .group_commit import GroupCommit
from .sends import Sends
from .writer import Writer


class Deduplication:
    def __init__(self, database: Database, writer: Writer, catalog: Catalog, sends: Sends) -> None:
        self._writer = writer
        self._catalog = catalog
        self._sends = sends
        self._commits = GroupCommit(self._commit, database.transaction_weight)

    async def send(self, keyed: Sequence[KeyedMessage]) -> list[Original]:
        """Store the messages whose keys are new. Returns, for each, the message that its key now stands for."""
        messages = [each.message for each in keyed]
        weight = self._sends.weigh(messages)
        await self._catalog.ensure(messages)
        return await self._commits.submit(keyed, weight)

    async def finish(self) -> None:
        await self._commits.finish()

    async def _commit(self, requests: Sequence[Sequence[KeyedMessage]]) -> Sequence[list[Original] | Exception]:
        return await self._writer.write_batch("send", len(requests), partial(deduplicating.send, requests=requests))
