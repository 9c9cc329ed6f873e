import pytest

from tests.support.api import answer

from .running import leasebus, leasebus_json

FILE = """
[queues.orders]
max_attempts = 5
lease_seconds = 60

[routes.charges]
match = { kind = "command", name = "shop.*", metadata = { region = "eu" } }
queue = "orders"

[message_types."shop.charge".2]
kind = "command"
schema = { required = ["amount"] }

[schedules.nightly]
cron = "0 3 * * *"
message = { name = "shop.charge", version = 2, payload = { amount = 19.90 } }
"""
RESOURCES = ["queues.orders", 'message_types."shop.charge".2', "routes.charges", "schedules.nightly"]


async def apply(text, *options):
    report = await leasebus_json("apply", "-", *options, input=text)
    return [(change["action"], change["resource"], *change["fields"]) for change in report["changes"]]


async def test_a_file_is_applied_once_and_a_dry_run_changes_nothing(queue, http):
    creations = [("create", resource) for resource in RESOURCES]

    assert await apply(FILE, "--dry-run") == creations
    assert await apply(FILE) == creations
    assert await apply("\ufeff" + FILE.replace("\n", "\r\n")) == []

    assert (await queue.describe())["settings"]["max_attempts"] == 5
    assert answer(await http.get("/routes/charges"))["match"]["metadata"] == {"region": "eu"}
    assert answer(await http.get("/message-types/shop.charge/2"))["schema"] == {"required": ["amount"]}
    assert '"payload":{"amount":19.90}' in (await http.get("/schedules/nightly")).text


async def test_a_check_fails_while_anything_would_change_and_a_pause_is_no_change(http):
    await leasebus("apply", "-", "--check", input=FILE, status=5)
    assert len(await apply(FILE)) == len(RESOURCES)
    answer(await http.post("/schedules/nightly/pause"))
    await leasebus("apply", "-", "--check", input=FILE)

    skipping = FILE + 'overlap = "skip"\n'
    assert '"allow" -> "skip"' in (await leasebus("apply", "-", "--check", input=skipping, status=5)).stdout
    assert await apply(skipping) == [("change", "schedules.nightly", "overlap")]
    await leasebus("apply", "-", "--check", input=skipping)


async def test_only_what_differs_is_changed_and_shown(queue):
    await apply(FILE)
    await queue.configure(backoff_seconds=7)
    edited = FILE.replace("lease_seconds = 60", "lease_seconds = 0.5").replace('kind = "command"\nschema', "schema")

    done = await leasebus("apply", "-", input=edited)

    assert done.stdout.splitlines() == [
        "change queues.orders",
        "  lease_seconds: 60 -> 0.5",
        'change message_types."shop.charge".2',
        '  kind: "command" -> null',
        "Made 2 changes.",
    ]
    assert (await queue.describe())["settings"].items() >= {"lease_seconds": 0.5, "backoff_seconds": 7}.items()


async def test_only_prune_deletes_and_never_a_queue(http):
    await apply(FILE)
    renamed = '[routes.renamed]\nmatch.kind = "command"\nqueue = "orders"'

    assert await apply(renamed, "--dry-run") == [("create", "routes.renamed")]
    assert await apply(renamed, "--prune") == [("create", "routes.renamed"), *(("delete", r) for r in RESOURCES[:0:-1])]
    assert answer(await http.get("/schedules")) == {"schedules": []}
    assert answer(await http.get("/queues/orders"))


async def test_a_schema_file_is_found_beside_the_file(http, tmp_path):
    (tmp_path / "pet.json").write_text('{"const": null}\n', encoding="utf-8-sig")
    (tmp_path / "bus.toml").write_text('[message_types.pet.1]\nschema_file = "pet.json"')

    await leasebus("apply", tmp_path / "bus.toml")

    assert answer(await http.get("/message-types/pet/1"))["schema"] == {"const": None}


async def test_every_fault_is_named_and_nothing_is_changed(http):
    faults = {
        "[route.typo]": "route: is not one of the sections",
        '[queues."no good"]': 'queues."no good": `queue` must be',
        "[queues.mail]\nmax_atempts = 1": "queues.mail: `max_atempts` is not a known field",
        "[queues.audit]\nmax_attempts = 0": "queues.audit: `max_attempts` is not valid",
        "[message_types.shop.pay.1]": "message_types.shop.pay: The heading must end in a version",
        '[message_types.pet]\nkind = "event"': "message_types.pet.kind: belongs in a table headed",
        '[message_types.a.1]\nschema.type = "thing"': "message_types.a.1: `schema.type` is not a valid JSON Schema",
        '[message_types.b.1]\nschema_file = "absent.json"': "message_types.b.1: `schema_file` cannot be read",
        '[routes.nowhere]\nmatch.kind = "event"': "routes.nowhere: `queue` is required",
        '[schedules.a]\ncron = "soon"\nmessage.name = "x"': "schedules.a: `cron` is not valid",
        '[schedules.b]\ncron = "* * * * *"\nmessage = { name = "shop.charge", version = 2, payload = {} }': "amount",
    }

    done = await leasebus("apply", "-", input="\n".join([FILE, *faults]), status=1)

    *listed, last = done.stderr.splitlines()
    assert all(expected in line for line, expected in zip(listed, faults.values(), strict=True)), listed
    assert "11 faults. Nothing was changed." in last
    assert answer(await http.get("/queues")) == {"queues": []}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[queues.a]\nmax_attempts = ", "not UTF-8 TOML"),
        (FILE.encode("utf-16"), "not UTF-8 TOML"),
        ("[queues.a]\nlease_seconds = inf", "JSON has no inf"),
        ("# nothing\n", "is empty"),
        ("[[routes]]", "headed [routes.NAME]"),
    ],
)
async def test_a_file_of_another_shape_is_refused(text, complaint):
    assert complaint in (await leasebus("apply", "-", input=text, status=1)).stderr
