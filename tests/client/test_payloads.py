"""What is sent arrives equal or is refused by name, and equal messages give equal bytes."""

import dataclasses
import enum
import os
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from random import Random
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    PlainValidator,
    RootModel,
    SecretStr,
    alias_generators,
    create_model,
)
from typing_extensions import TypedDict

from leasebus.client import InvalidRequest, Returns, command, envelope, from_json
from leasebus.client.bus.messages import declaration_of

BERLIN = ZoneInfo("Europe/Berlin")
INFINITY = float("inf")


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


class Cat(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["cat"] = "cat"
    is_fed: bool = Field(False, serialization_alias="fed")


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    fed: bool = False


class Kitten(Cat):
    weeks: int = 1


class Tree(BaseModel):
    sub_trees: list["Tree"] = Field([], serialization_alias="subTrees")


class Pair(NamedTuple):
    cat: Cat
    tags: frozenset[str]


class Row(TypedDict):
    cat: Cat
    row_id: Annotated[int, Field(serialization_alias="id")]


class Money:
    def __init__(self, cents):
        self.cents = cents


def declared(cls):
    return declaration_of(command("test")(cls))


def returning(annotation):
    class Ask(BaseModel, Returns[annotation]): ...

    return declared(Ask)


def with_field(annotation, default=..., **config):
    return create_model("Message", __config__=ConfigDict(**config), the_field=(annotation, default))


def arrived(message):
    declaration = declared(type(message))
    return declaration.read(bytes(declaration.write(message)))


FED = Cat(is_fed=True)

# Types, each with values that must get through.
SAFE = [
    (bool, [True, False]),
    (int, [0, -1, 2**70]),
    (float, [0.1, -0.0, 1e300, 5e-324]),
    (str, ["", 'é"\\\n😀', "**********"]),
    (bytes, [b"", b"text"]),
    (Decimal, [Decimal("19.90"), Decimal("1E+30"), Decimal("0.1234567890123456789012345")]),
    (date, [date(2030, 1, 31)]),
    (time, [time(23, 59, 59, 999_999)]),
    (datetime, [datetime(2030, 1, 1), datetime(2030, 6, 1, 12, 0, 0, 1, BERLIN)]),
    (timedelta, [timedelta(days=-400, microseconds=1), timedelta(0)]),
    (UUID, [UUID(int=7)]),
    (IPv4Address, [IPv4Address("10.0.0.1")]),
    (PurePosixPath, [PurePosixPath("/a/b")]),
    (Colour, list(Colour)),
    (Literal["a", 1], ["a", 1]),
    (Any, [None, {"b": [1.5], "a": {"d": 1, "c": 2}}]),
    (Cat, [Cat(), FED]),
    (Dog | Cat, [FED, Dog(fed=True)]),
    (Annotated[Dog | Cat, Field(discriminator="kind")], [FED, Dog(fed=True)]),
    (Tree, [Tree(sub_trees=[Tree(sub_trees=[Tree()])])]),
    (Pair, [Pair(FED, frozenset("abcdef"))]),
    (Row, [{"row_id": 1, "cat": FED}]),
    (set[str], [set(), set("abcdef")]),
    (frozenset[Cat], [frozenset({Cat(), FED})]),
    (dict[int, str], [{10: "a", 9: "b"}]),
]
# And with values that JSON may not carry.
RISKY = [
    (float | None, [INFINITY, -INFINITY]),
    (bytes, [b"\xff"]),
    (SecretStr, [SecretStr("hunter2")]),
    (Any, [(1, 2), {1: 2}, {"a"}, UUID(int=7), Decimal(1), FED, object(), b"text", INFINITY]),
    (Cat, [Kitten()]),
    (str | UUID, [UUID(int=7), str(UUID(int=7))]),
    (list[int] | set[int], [[1], {1}]),
    (Annotated[int, AfterValidator(lambda number: number + 1)], [1]),
    (Annotated[float, PlainSerializer(round)], [1.0, 1.5]),
]
CONTAINERS = [
    lambda kind, values: (kind | None, values[0]),
    lambda kind, values: (list[kind], values),
    lambda kind, values: (Sequence[kind], values),
    lambda kind, values: (deque[kind], deque(values)),
    lambda kind, values: (tuple[kind, ...], tuple(values)),
    lambda kind, values: (tuple[int, kind], (1, values[0])),
    lambda kind, values: (dict[str, kind], dict(zip("zyx", values, strict=False))),
    lambda kind, values: (Mapping[str, kind], dict(zip("zyx", values, strict=False))),
    lambda kind, values: (OrderedDict[str, kind], OrderedDict(zip("zyx", values, strict=False))),
]
ALIASES = [
    lambda name: {},
    lambda name: {"alias": f"{name} alias"},
    lambda name: {"serialization_alias": f"{name} out"},
    lambda name: {"validation_alias": f"{name} in"},
    lambda name: {"validation_alias": f"{name} in", "serialization_alias": f"{name} out"},
    lambda name: {"validation_alias": AliasChoices(AliasPath("choices", name), f"{name} in")},
    lambda name: {"validation_alias": AliasPath(f"{name} path", 1, "deep")},
]
CONFIGS = [
    {"alias_generator": alias_generators.to_camel},
    {"populate_by_name": True},
    {"extra": "forbid"},
    {"extra": "allow"},
    {"frozen": True},
    {"defer_build": True},
]
RISKY_CONFIGS = [
    {"strict": True},
    {"use_enum_values": True},
    {"str_to_upper": True},
    {"ser_json_bytes": "base64"},
    {"ser_json_timedelta": "float"},
    {"ser_json_inf_nan": "constants"},
]


class Generator:
    """Makes a random class with a random instance. Unless it `takes_risks`, the instance can be sent."""

    def __init__(self, seed, takes_risks):
        self.random = Random(seed)
        self.takes_risks = takes_risks

    def value(self, depth):
        roll = self.random.random()
        if depth and roll < 0.2:
            record = self.record(depth - 1)
            return type(record), record
        if depth and roll < 0.5:
            kind, value = self.value(depth - 1)
            return self.random.choice(CONTAINERS)(kind, [value] * self.random.randint(1, 3))
        kind, values = self.random.choice(RISKY if self.takes_risks and roll > 0.8 else SAFE)
        return kind, self.random.choice(values)

    def record(self, depth=2):
        config = {}
        for each in self.random.sample(CONFIGS + RISKY_CONFIGS * self.takes_risks, 2):
            config |= each
        fields, values = {}, {}
        for name in [f"field_{number}" for number in range(self.random.randint(1, 3))]:
            kind, values[name] = self.value(depth)
            options = self.random.choice(ALIASES)(name)
            if self.takes_risks and self.random.random() < 0.05:
                options["exclude"] = True
            # With a default, a key that is not found goes unnoticed.
            fields[name] = kind, Field(self.random.choice([..., None]), **options)
        if self.random.random() < 0.7:
            record = object.__new__(create_model("Record", __config__=ConfigDict(**config), **fields))
            extra = {} if config.get("extra") == "allow" else None
            state = {"__pydantic_fields_set__": set(values), "__pydantic_extra__": extra, "__pydantic_private__": None}
            record.__setstate__({"__dict__": {}, **state})
        else:
            namespace = {name: field for name, (_, field) in fields.items()}
            namespace["__annotations__"] = {name: kind for name, (kind, _) in fields.items()}
            options = {"frozen": config.pop("frozen", False), "kw_only": True}
            config.pop("defer_build", None)
            cls = pydantic.dataclasses.dataclass(type("Record", (), namespace), config=ConfigDict(**config), **options)
            record = object.__new__(cls)
        record.__dict__.update(values)  # past validation, which would want each value under its alias
        return record


def test_whatever_the_types_and_aliases_a_message_and_a_result_arrive_equal():
    for seed in range(250):
        message = Generator(seed, takes_risks=False).record()
        assert arrived(message) == message, seed
        asking = returning(type(message))
        assert asking.read_result(bytes(asking.write_result(message))) == message, seed


def test_what_might_not_arrive_equal_does_or_is_refused_with_a_fields_name():
    outcomes = Counter()
    for seed in range(350):
        message = Generator(seed, takes_risks=True).record()
        declaration = declared(type(message))
        try:
            payload = declaration.write(message)
        except InvalidRequest as refusal:
            assert "field" in refusal.field.lower() and "hunter2" not in refusal.detail, seed
            outcomes["refused"] += 1
        else:
            assert declaration.read(bytes(payload)) == message, seed
            outcomes["sent"] += 1
    assert min(outcomes["refused"], outcomes["sent"]) > 50


def test_the_bytes_are_the_same_in_any_process():
    outputs = {
        subprocess.check_output([sys.executable, __file__], env=os.environ | {"PYTHONHASHSEED": seed}, timeout=100)
        for seed in ("1", "2")
    }
    (output,) = outputs
    assert b'["a","b","c","d","e","f"]' in output


@pytest.mark.parametrize(
    ("annotation", "one", "other"),
    [
        (dict[str, int], {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (defaultdict[str, int], {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (Counter[str], {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (Any, [{"a": {"c": 1, "d": 2}}], [{"a": {"d": 2, "c": 1}}]),
        (set[int], [0, 8, 16], [16, 8, 0]),
        (set[frozenset[int] | None], [[0, 8], None], [None, [8, 0]]),
        (Annotated[set[int], PlainSerializer(list)], [0, 8], [8, 0]),
        (with_field(int, 0, extra="allow"), {"a": 1, "b": 2}, {"b": 2, "the_field": 0, "a": 1}),
    ],
)
def test_equal_messages_give_equal_bytes(annotation, one, other):
    cls = with_field(annotation)
    declaration, message = declared(cls), cls(the_field=other)
    before = repr(message)
    assert declaration.write(cls(the_field=one)) == declaration.write(message)
    assert repr(message) == before


def test_the_plain_clients_payloads_and_metadata_are_in_order_too():
    made = envelope("test", {"b": {16, 8, 0}, "a": OrderedDict(z=1, y=2)}, metadata={"b": 1, "a": 2})
    assert (bytes(made.payload), bytes(made.metadata)) == (b'{"a":{"z":1,"y":2},"b":[0,8,16]}', b'{"a":2,"b":1}')


def test_what_python_calls_unequal_to_its_own_copy_is_sent():
    repeated = datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN, fold=1)
    assert arrived(with_field(datetime)(the_field=repeated)).the_field.timestamp() == repeated.timestamp()
    any_decimal = Annotated[Decimal, Field(allow_inf_nan=True)]
    assert arrived(with_field(any_decimal)(the_field="NaN")).the_field.is_nan()
    money = Annotated[Any, PlainValidator(Money), PlainSerializer(lambda money: money.cents)]
    assert arrived(with_field(money)(the_field=5)).the_field.cents == 5
    assert arrived(dataclasses.make_dataclass("Plain", [("number", int)], eq=False)(5)).number == 5


def test_json_in_a_field_and_a_secret_with_a_serializer_are_sent():
    assert arrived(with_field(Json[Cat])(the_field='{"is_fed": true}')).the_field == FED
    revealed = Annotated[SecretStr, PlainSerializer(lambda secret: secret.get_secret_value())]
    assert arrived(with_field(revealed)(the_field="hunter2")).the_field == SecretStr("hunter2")


class Private(BaseModel):
    _token: int = 0


def private():
    message = Private()
    message._token = 1
    return message


def holding_itself():
    message = with_field(Any)(the_field=[])
    message.the_field.append(message.the_field)
    return message


@pytest.mark.parametrize(
    ("message", "field", "complaint"),
    [
        (with_field(float | None)(the_field=INFINITY), "payload.the_field", "no infinity"),
        (with_field(list[float])(the_field=[1, float("nan")]), "payload.the_field.1", "no infinity"),
        (with_field(SecretStr)(the_field="hunter2"), "payload.the_field", "secret"),
        (with_field(dict[str, Any])(the_field={"id": UUID(int=7)}), "payload.the_field.id", "as str, not UUID"),
        (with_field(Any)(the_field={"a": [object()]}), "payload.the_field.a.0", "cannot be sent as JSON"),
        (with_field(Cat)(the_field=Kitten()), "payload.the_field", "as Cat, not Kitten"),
        (with_field(int, Field(0, exclude=True))(the_field=1), "payload.the_field", "excluded"),
        (with_field(Iterable[int])(the_field=iter([1])), "payload.the_field", "arrive"),
        (with_field(int, None)(), "payload.the_field", "refused on arrival"),
        (dataclasses.make_dataclass("Plain", [("number", int)])("7"), "payload.number", "as int, not str"),
        (private(), "payload._token", "another value"),
        (RootModel[Any](None), "payload", "null"),
        (holding_itself(), "payload", "holds itself"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_names_the_field_and_the_cause(message, field, complaint):
    with pytest.raises(InvalidRequest, match=complaint) as refusal:
        arrived(message)
    assert refusal.value.field == field


@pytest.mark.parametrize("value", [SecretStr("hunter2"), with_field(float)(the_field=INFINITY), INFINITY, object()])
def test_an_untyped_payload_metadata_or_result_is_refused_if_it_would_be_lost(value):
    untyped = declared(dataclasses.make_dataclass("Ask", []))
    for part, write in {
        "payload": lambda: envelope("test", {"key": value}),
        "metadata": lambda: envelope("test", metadata={"key": value}),
        "result": lambda: untyped.write_result({"key": value}),
    }.items():
        with pytest.raises(InvalidRequest, match=rf"`{part}\.key"):
            write()


def test_a_result_is_converted_to_its_type_keeps_its_order_and_is_refused_if_it_would_change():
    asking = returning(dict[str, Cat])
    written = asking.write_result({"z": {"is_fed": True}, "a": Cat()})
    assert list(asking.read_result(bytes(written)).items()) == [("z", FED), ("a", Cat())]
    for wrong in Kitten(), 5:
        with pytest.raises(InvalidRequest, match=r"`result\.z`"):
            asking.write_result({"z": wrong})


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({"serialization_alias": "dryRun"}, b'{"dryRun":true}'),
        ({"serialization_alias": "dryRun"}, b'{"the_field":true}'),
        ({"validation_alias": "dryRun"}, b'{"the_field":true}'),
        ({"alias": "dryRun"}, b' {"the_field": true, "unknown": 1}'),
        ({"validation_alias": AliasPath("the_field", 0)}, b'{"the_field":true}'),
        ({"validation_alias": AliasPath("the_field", 0)}, b'{"the_field":[true]}'),
        ({"validation_alias": AliasChoices("a", "b")}, b'{"b":true}'),
    ],
)
def test_what_the_first_release_or_another_language_wrote_is_read(options, stored):
    assert declared(with_field(bool, Field(False, **options))).read(stored).the_field is True


def test_a_payload_is_written_by_alias_and_its_schema_says_so():
    declaration = declared(with_field(Cat, Field(validation_alias="in", serialization_alias="out")))
    assert from_json(declaration.write(declaration.cls(**{"in": FED}))) == {"out": {"kind": "cat", "fed": True}}
    schema = declaration.schema()
    assert (schema["required"], set(schema["$defs"]["Cat"]["properties"])) == (["out"], {"kind", "fed"})


if __name__ == "__main__":
    for seed in range(60):
        sample = Generator(seed, takes_risks=False).record()
        print(bytes(declared(type(sample)).write(sample)))
