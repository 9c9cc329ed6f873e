"""A body that works, by the name of its type. Without one, /docs offers every field at once, which is refused."""

from typing import Any

_MESSAGE = {"name": "shop.order.charge", "payload": {"order": 7, "amount": "19.90"}}
_ENVELOPE = {"operation_id": "order-7-charge", **_MESSAGE}

REQUEST_EXAMPLES: dict[str, dict[str, Any]] = {
    "Envelope": _ENVELOPE,
    "EnvelopeBatch": {"messages": [_ENVELOPE]},
    "ClaimRequest": {"max_messages": 10, "lease_seconds": 60},
    "AckRequest": {"result": {"charged": "19.90"}},
    "RejectRequest": {"reason": "The card was declined."},
    "RetryRequest": {"reason": "The bank did not answer.", "delay_seconds": 30},
    "ReleaseRequest": {"delay_seconds": 5},
    "ExtendRequest": {"lease_seconds": 60, "progress": {"done": 3, "of": 10}},
    "SettleBatch": {"items": [{"receipt": "the-receipt-of-a-delivery", "action": "ack"}]},
    "QueueChanges": {"lease_seconds": 60, "max_attempts": 5},
    "Selector": {"operation_ids": ["order-7-charge"]},
    "AmendRequest": {"operation_id": "order-7-charge", "payload": {"order": 7, "amount": "19.09"}},
    "CancelRequest": {"operation_ids": ["order-7-charge"], "leased": True},
    "RouteRequest": {"match": {"kind": "command", "name": "shop.order.*"}, "queue": "orders"},
    "ExplainRequest": _MESSAGE,
    "MessageTypeRequest": {"kind": "command", "schema": {"type": "object", "required": ["order", "amount"]}},
    "ScheduleRequest": {"cron": "30 7 * * *", "timezone": "Europe/Berlin", "message": {"name": "shop.stock.count"}},
    "RunRequest": {"operation_id": "count-stock-now"},
    "KeyRequest": {"name": "billing-worker", "grants": [{"actions": ["claim"], "queues": ["orders"]}]},
}
