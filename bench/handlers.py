"""The benchmark's message as a class, and buses for `leasebus work`."""

import itertools

from pydantic import BaseModel

from bench.messages import NAME
from leasebus.client import Bus, command

MESSAGES = 20_000  # That the counting buses expect.

bus, counting, counting_on_threads = Bus(), Bus(), Bus()
_handled = itertools.count(1)


@command(NAME)
class Message(BaseModel):
    id: str
    text: str


@bus.handler
async def report(message: Message) -> None:
    print(message.id, flush=True)


@counting_on_threads.handler
def count(message: Message) -> None:
    """Prints a line when the last message is handled, and another for each one too many."""
    if next(_handled) >= MESSAGES:
        print(flush=True)


@counting.handler
async def count_on_loop(message: Message) -> None:
    count(message)
