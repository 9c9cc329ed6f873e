"""Other projects' workers, unchanged, with credentials that Leasebus made."""

import json
import shutil
import sys
from pathlib import Path

import httpx
import pytest

from tests.sqs.conftest import ADMIN_KEY
from tests.support.process import Serve, run
from tests.support.programs import need
from tests.support.waiting import eventually

HERE = Path(__file__).parent


@pytest.fixture
def server(serve):
    return serve(env={"LEASEBUS_ADMIN_KEY": ADMIN_KEY})


@pytest.fixture
def env(server):
    grants = [{"actions": ["send", "claim", "read", "manage"], "queues": ["*"]}]
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    key = httpx.post(
        f"{server.url}/keys", json={"name": "worker", "grants": grants, "sqs": True}, headers=headers
    ).json()
    id, secret = key["aws_access_key_id"], key["aws_secret_access_key"]
    return {
        "AWS_ENDPOINT_URL": f"{server.url}/sqs",
        "AWS_ACCESS_KEY_ID": id,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "BROKER_URL": f"sqs://{id}:{secret}@127.0.0.1:{server.port}",
    }


def test_celery_runs_retries_delays_and_reruns_tasks(env, tmp_path):
    shutil.copy(HERE / "celery_app.py", tmp_path)
    runs = tmp_path / "runs"
    runs.touch()
    sends = "add.delay(2, 3); flaky.delay(); later.apply_async([time.time() + 1], countdown=1)"
    worker = sys.executable, "-m", "celery", "-A", "celery_app", "worker", "--concurrency", "1"

    def send(calls):
        run(sys.executable, "-c", f"from celery_app import *; {calls}", cwd=tmp_path, env=env)

    def ran(running, *expected):
        eventually(
            lambda: running.process.poll() is not None or set(expected) <= set(runs.read_text().splitlines()), 60
        )
        assert running.process.poll() is None, running.output

    with Serve(worker, port=0, folder=tmp_path, env=env) as first:
        send("add.delay(0, 0)")
        ran(first, "sum 0")
        send(sends)
        ran(first, "sum 5", "retried", "on time")
        send("fatal.delay()")
        assert first.wait() == -9
    with Serve(worker, port=0, folder=tmp_path, env=env) as second:
        ran(second, "survived")
    assert "early" not in runs.read_text()


def test_sqs_consumer_handles_what_the_javascript_sdk_sends(env, tmp_path):
    folder = shutil.copytree(HERE / "node", tmp_path / "node")
    run(need("npm"), "ci", "--no-audit", "--no-fund", cwd=folder)

    seen = json.loads(run(need("node"), "consume.mjs", cwd=folder, env=env).stdout)

    assert seen == {
        "handled": ["1 é😀", '1 {"order": 7}', "2 fails once"],
        "colour": "red",
        "left": {"ApproximateNumberOfMessages": "0", "ApproximateNumberOfMessagesNotVisible": "0"},
        "missing": ["QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"],
    }
