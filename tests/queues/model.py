"""One queue as the documentation describes it, in memory, with no regard for speed."""

from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count


@dataclass(eq=False)
class Lease:
    operation_id: str
    seconds: int
    ends: int
    claim_id: str | None
    settled_by: str | None = None


@dataclass(eq=False)
class Message:
    operation_id: str
    payload: object
    priority: int
    group: str | None
    ttl: int | None
    max_attempts: int
    due: int
    turn: int  # orders messages that are due at the same time
    tenant: str | None = None
    debounce_key: str | None = None
    run_began: int = 0
    superseded_by: str | None = None
    delivered: bool = False
    expires: int | None = None
    attempt: int = 0
    lease: Lease | None = None  # the latest, unless a repair has voided it
    outcome: str | None = None
    cause: str | None = None
    finished: int | None = None
    erased: bool = False
    cancel_requested: bool = False
    original: object = None  # the payload that was sent, once it has been amended

    @property
    def unsettled(self):
        return self.lease is not None and self.lease.settled_by is None

    def fall_due(self, due, now):
        self.due = due
        self.expires = self.ttl and max(due, now) + self.ttl

    def finish(self, outcome, now, cause=None):
        self.outcome, self.finished, self.cause = outcome, now, cause


class Model:
    def __init__(self, retention):
        self.retention = retention
        self.messages = {}  # in the order accepted
        self.now = 0
        self.paused = False
        self.turns = count()
        self.limits = {}
        self.buckets = {}  # by scope: the tokens left, and when

    def state(self, message):
        if message.outcome:
            return message.outcome
        if message.unsettled:
            return "leased" if message.lease.ends > self.now else "ready"
        if message.group and message is not self.head(message.group):
            return "blocked"
        return "delayed" if message.due > self.now else "ready"

    def head(self, group):
        members = (each for each in self.messages.values() if each.group == group)
        return next(member for member in members if member.outcome in {None, "failed"})

    @contextmanager
    def step(self):
        """A message that is unblocked during a step is due anew."""
        blocked = [each for each in self.messages.values() if self.state(each) == "blocked"]
        yield
        turn = next(self.turns)
        for message in blocked:
            if self.state(message) == "ready":
                message.due, message.turn = self.now, turn

    def send(self, envelopes):
        """Whether each is a duplicate, or None for a conflict."""
        known = {name: each.original or each.payload for name, each in self.messages.items()}
        duplicates = []
        for envelope in envelopes:
            name = envelope["operation_id"]
            duplicates.append(name in known)
            erased = name in self.messages and self.messages[name].erased
            if known.setdefault(name, envelope["payload"]) != envelope["payload"] and not erased:
                return None
        for envelope, duplicate in zip(envelopes, duplicates, strict=True):
            if not duplicate:
                fields = "operation_id", "payload", "priority", "group", "ttl_seconds", "max_attempts"
                message = Message(
                    *map(envelope.get, fields), due=0, turn=next(self.turns), tenant=envelope.get("tenant")
                )
                debounce = envelope.get("debounce")
                due = self.debounce(message, **debounce) if debounce else self.now + envelope["delay_seconds"]
                message.fall_due(due, self.now)
                self.messages[message.operation_id] = message
        return duplicates

    def debounce(self, message, key, seconds, max_seconds):
        """Supersede what it should, and return when it is due."""
        message.debounce_key, message.run_began = key, self.now
        earlier = [each for each in self.messages.values() if each.debounce_key == key]
        for each in earlier:
            each.debounce_key = None
            if not each.delivered and not each.outcome:
                each.finish("cancelled", self.now)
                each.superseded_by, message.run_began = message.operation_id, each.run_began
        return min(self.now + seconds, message.run_began + max_seconds)

    def scopes(self, message):
        """Each limit that the message is under, with the messages that share it."""
        tenants = [each for each in self.messages.values() if each.tenant == message.tenant]
        yield "queue", self.limits, self.messages.values()
        yield ("tenant", message.tenant), self.limits.get("per_tenant", {}), tenants

    def tokens(self, scope, limit):
        tokens, since = self.buckets.get(scope, (limit["burst"], 0))
        return min(limit["burst"], tokens + (self.now - since) * limit["per_second"])

    def within_limits(self, message):
        return all(
            sum(self.state(each) == "leased" for each in members) < limit.get("max_leased", len(self.messages))
            and ("per_second" not in limit or self.tokens(scope, limit) >= 1)
            for scope, limit, members in self.scopes(message)
        )

    def held_by(self, claim_id):
        leased = [each for each in self.messages.values() if self.state(each) == "leased"]
        return [each for each in leased if claim_id and each.lease.claim_id == claim_id and not each.cancel_requested]

    def claimable(self):
        ready = [each for each in self.messages.values() if self.state(each) == "ready" and self.within_limits(each)]
        return [] if self.paused else sorted(ready, key=self.rank)

    def rank(self, message):
        if message.unsettled:
            return -message.priority, 0, message.lease.ends, 0
        return -message.priority, 1, message.due, message.turn

    def claim(self, message, seconds, claim_id):
        for scope, limit, _ in self.scopes(message):
            if "per_second" in limit:
                self.buckets[scope] = self.tokens(scope, limit) - 1, self.now
        message.attempt, message.delivered = message.attempt + 1, True
        message.lease = Lease(message.operation_id, seconds, self.now + seconds, claim_id)
        return message.lease

    def act(self, lease, action, delay):
        """The code of the refusal, if it is refused."""
        message = self.messages.get(lease.operation_id)
        if message is None or message.lease is not lease:
            return "lease_lost"
        if lease.settled_by:
            return None if action == lease.settled_by else "already_settled"
        caps = self.limits.get("max_leased") or self.limits.get("per_tenant", {}).get("max_leased")
        if action == "extend" and caps and self.state(message) != "leased":
            return "lease_lost"

        message.finish(None, None)  # it may have failed, but only because this lease lapsed
        if action == "extend":
            lease.ends = self.now + lease.seconds
            return None
        lease.settled_by = action
        if action == "ack":
            message.finish("completed", self.now)
        elif message.cancel_requested:
            message.attempt -= action == "release"
            message.finish("cancelled", self.now)
        elif action == "reject":
            message.finish("failed", self.now, "rejected")
        elif action == "retry" and message.attempt >= message.max_attempts:
            message.finish("failed", self.now, "attempts_exhausted")
        else:
            message.attempt -= action == "release"
            message.due, message.turn = self.now + delay, next(self.turns)
        return None

    def select(self, operation_ids=None, state=None, group=None):
        return [
            each
            for each in self.messages.values()
            if (operation_ids is None or each.operation_id in operation_ids)
            and state in {None, self.state(each)}
            and group in {None, each.group}
        ]

    def amend(self, operation_id, payload):
        """The code of the refusal, if it is refused."""
        if (message := self.messages.get(operation_id)) is None:
            return "not_found"
        if message.outcome != "failed":
            return "wrong_state"
        message.original, message.payload, message.lease = message.original or message.payload, payload, None
        return None

    def cancel_leased_too(self, selector):
        """The messages it takes."""
        leased = [
            each for each in self.select(**selector) if self.state(each) == "leased" and not each.cancel_requested
        ]
        for message in leased:
            message.cancel_requested = True
        return leased + self.repair("cancel", selector)

    def repair(self, action, selector):
        """The messages it takes."""
        takes = {
            "redrive": lambda message: self.state(message) == "failed",
            "cancel": lambda message: self.state(message) not in {"leased", "completed", "cancelled"},
            "erase": lambda message: not message.erased,
        }[action]
        taken = list(filter(takes, self.select(**selector)))
        turn = next(self.turns)
        for message in taken:
            message.erased |= action == "erase"
            if action == "redrive":
                message.finish(None, None)
                message.fall_due(self.now, self.now)
                message.attempt, message.lease, message.turn = 0, None, turn
            elif message.outcome in {None, "failed"}:
                message.finish("cancelled", self.now)
                message.lease = None
        return taken

    def fail_overdue(self):
        for message in self.messages.values():
            if message.outcome or self.state(message) == "leased":
                continue
            if message.cancel_requested:
                message.finish("cancelled", message.lease.ends)
                message.lease = None
            elif message.unsettled and message.attempt >= message.max_attempts:
                message.finish("failed", self.now, "attempts_exhausted")
            elif message.expires and message.expires <= self.now:
                message.finish("failed", self.now, "expired")

    def clean_up(self):
        for message in self.select(state="completed") + self.select(state="cancelled"):
            if message.finished + self.retention <= self.now:
                del self.messages[message.operation_id]
