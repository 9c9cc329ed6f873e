"""A shop in which every order is charged exactly once. `python shop.py ITEM CENTS` places one."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated

from leasebus.client import Bus, Depends, command, inbox

bus = Bus()


@command("shop.order.charge")
@dataclass
class Charge:
    order: int
    cents: int


def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("shop.db")) as db:
        yield db


def place_order(db: sqlite3.Connection, item: str, cents: int) -> int:
    with db:  # one transaction: the order and its command are committed together, or neither is
        (order,) = db.execute("INSERT INTO orders (item) VALUES (?) RETURNING id", [item]).fetchone()
        bus.sync.commands.dispatch(Charge(order, cents), connection=db)
        if item == "unicorn":
            raise LookupError("We are out of unicorns.")
    return order


@bus.handler(around=inbox(database))
def charge(command: Charge, db: Annotated[sqlite3.Connection, Depends(database)]) -> None:
    """The inbox commits this entry with a record of the message, so a redelivery adds no second one."""
    db.execute("INSERT INTO ledger (order_id, cents) VALUES (?, ?)", [command.order, command.cents])


if __name__ == "__main__":
    with closing(sqlite3.connect("shop.db")) as db:
        try:
            print(f"Placed order {place_order(db, sys.argv[1], int(sys.argv[2]))}.")
        except LookupError as error:
            print(error)
