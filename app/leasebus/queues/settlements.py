"""Receipt actions, committed in groups."""

from collections.abc import Callable, Sequence
from itertools import islice

from leasebus.model.errors import NotFound
from leasebus.model.settlement import Settlement
from leasebus.model.signing import Lease, Signer
from leasebus.model.states import Action
from leasebus.queues.group_commit import ITEM_WEIGHT, GroupCommit
from leasebus.store.changes import Changes
from leasebus.store.database import Database
from leasebus.store.operations import settling
from leasebus.store.operations.settling import Outcome

from .catalog import Catalog
from .definitions import Definitions
from .sends import Sends, despite_clashes


class Settlements:
    def __init__(
        self,
        database: Database,
        definitions: Definitions,
        catalog: Catalog,
        receipts: Signer,
        sends: Sends,
        publish: Callable[[Changes], None],
    ) -> None:
        self._database = database
        self._definitions = definitions
        self._catalog = catalog
        self._receipts = receipts
        self._sends = sends
        self._publish = publish
        self.commits: GroupCommit[Sequence[Settlement], list[Outcome]] = GroupCommit(
            self._commit, database.transaction_weight
        )

    def open(self, receipt: str) -> Lease:
        numbers = self._receipts.verify(receipt)
        if numbers is None:
            raise NotFound("That is not a receipt of this service. Use the `receipt` of a delivery, unchanged.")
        return Lease(*numbers)

    async def queue_of(self, lease: Lease) -> str:
        """Empty if the database has been restored to a time before the queue existed."""
        if lease.queue_id not in self._catalog.names:
            await self._definitions.refresh()
        return self._catalog.names.get(lease.queue_id, "")

    async def settle(self, settlements: Sequence[Settlement]) -> list[Outcome]:
        """An outcome for each: None, the new end of an extended lease, or its refusal."""
        weight = sum(ITEM_WEIGHT + len(settlement.result or settlement.reason) for settlement in settlements)
        follow_ups = [draft for settlement in settlements for draft in settlement.send]
        if not follow_ups:
            return await self.commits.submit(settlements, weight)

        queues, more_weight = self._sends.measure(follow_ups)
        await self._catalog.reserve(queues)  # a refused ack must leave no queue behind
        outcomes = await self.commits.submit(settlements, weight + more_weight)
        sent = (draft for s, outcome in zip(settlements, outcomes, strict=True) if not outcome for draft in s.send)
        await self._catalog.ensure({queue for draft in sent for queue in draft.queues})
        return outcomes

    async def _commit(self, requests: Sequence[Sequence[Settlement]]) -> list[list[Outcome]]:
        settlements = [settlement for request in requests for settlement in request]
        outcomes: list[Outcome] = [None] * len(settlements)
        if rest := await self._ack_plainly(settlements):
            for index, outcome in zip(rest, await self._settle([settlements[index] for index in rest]), strict=True):
                outcomes[index] = outcome
        stream = iter(outcomes)
        return [list(islice(stream, len(request))) for request in requests]

    async def _ack_plainly(self, settlements: list[Settlement]) -> Sequence[int]:
        """Use the database's shortcut if all can take it. Returns the indexes of those that are left."""
        shortcut = self._database.shortcuts.ack
        acks = {s.lease.message_id: s for s in settlements if settling.is_plain_ack(s)}
        if not shortcut or not acks or len(acks) < len(settlements):
            return range(len(settlements))
        changes = Changes()
        for (id,) in await self._database.write(shortcut, acks):
            changes.finished[acks.pop(id).lease.queue_id].append(id)
        for queue_id, ids in changes.finished.items():
            changes.tally[queue_id, Action.ACK] = len(ids)
        self._publish(changes)
        return [index for index, s in enumerate(settlements) if s.lease.message_id in acks] if acks else ()

    async def _settle(self, settlements: list[Settlement]) -> list[Outcome]:
        catalog, database = self._catalog, self._database
        if any(settlement.lease.queue_id not in catalog.names for settlement in settlements):
            await self._definitions.refresh()
        outcomes, changes = await despite_clashes(
            lambda _: database.write(settling.settle, settlements, catalog.settings, catalog.ids, database.shortcuts)
        )
        self._publish(changes)
        return outcomes
