from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, computed_field

from leasebus.client import Bus, Metadata, command
from tests.client.shelter import Adopt, Adopted, ListPets, Pet


def test_a_name_is_explicit_unless_naming_by_class_is_chosen():
    @command(by_class=True)
    class Feed(BaseModel): ...

    bus = Bus("in-process")
    assert bus.commands.envelopes.create(Feed()).name == "Feed"
    assert (bus.registry.find("Feed"), bus.registry.find("Feed", 2)) == (Feed, None)
    for misuse in (lambda: command(Feed), command, lambda: command(""), lambda: command("a", by_class=True)):
        with pytest.raises(TypeError, match="Write either"):
            misuse()


def test_what_is_not_a_message_of_the_right_kind_is_refused():
    class AdoptTwice(Adopt): ...

    create = Bus("in-process").commands.envelopes.create
    for message, complaint in (AdoptTwice(), "not a message"), ({}, "not a message"), (Adopted(), "events.publish"):
        with pytest.raises(TypeError, match=complaint):
            create(message)
    with pytest.raises(TypeError, match="pydantic model"):
        command("plain")(type("Plain", (), {}))


def test_two_classes_cannot_share_a_name_and_version():
    @command("pet.adopt")
    @dataclass
    class Other: ...

    bus = Bus("in-process")
    bus.registry.add(Adopt)
    with pytest.raises(TypeError, match=r"both pet\.adopt version 1"):
        bus.registry.add(Other)


@pytest.mark.parametrize("cls", [Adopt, ListPets])
def test_a_second_handler_for_a_command_or_query_fails_at_once(cls):
    def first(message: cls): ...
    def second(message: Adopted | cls): ...

    bus = Bus("in-process")
    bus.handler(first)
    with pytest.raises(TypeError, match=r"two handlers, .*first and .*second"):
        bus.handler(second)


def no_parameter(): ...
def no_annotation(command): ...
def not_a_message(command: Pet): ...
def unknown_parameter(command: Adopt, database): ...
def generator(command: Adopt):
    yield


@pytest.mark.parametrize("function", [no_parameter, no_annotation, not_a_message, unknown_parameter, generator])
def test_a_function_that_cannot_be_a_handler_is_refused(function):
    with pytest.raises(TypeError):
        Bus("in-process").handler(function)


def test_string_annotations_methods_and_wrapped_coroutines_are_handlers():
    class Shelter:
        def adopt(self, command: "Adopt", *, context: "Metadata", offset=1):
            async def later():
                return Pet(pet_id=command.pet_id + context.attempt + offset)

            return later()

    bus = Bus("in-process")
    bus.handler(Shelter().adopt)
    assert bus.sync.commands.dispatch(Adopt()).result() == Pet(pet_id=9)


@command("invoice.issue")
class Issue(BaseModel):
    model_config = ConfigDict(extra="forbid")

    due: date = Field(alias="dueOn")
    amount: Decimal
    number: int
    note: str

    @computed_field
    def overdue(self) -> bool:
        return False


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.dates(), st.decimals(allow_nan=False, allow_infinity=False), st.integers(), st.text())
def test_a_message_reaches_its_handler_as_it_was_sent(due, amount, number, note):
    bus, seen = Bus("in-process"), []

    @bus.handler
    async def issue(command: Issue):
        seen.append(command)

    sent = Issue(dueOn=due, amount=amount, number=number, note=note)
    bus.sync.commands.dispatch(sent)
    assert seen == [sent]
