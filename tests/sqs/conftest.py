"""Every AWS client here has a loopback endpoint and credentials of its own, and looks nowhere else for either."""

import asyncio
import os
from functools import cache

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

ADMIN_KEY = "an-admin-key-long-enough"
LEGACY = "AWS.SimpleQueueService."
DUMMY = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}

_session = cache(boto3.Session)  # loading the service model takes longer than a test


@pytest.fixture(autouse=True)
def no_aws_account(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("no_proxy", "*")


class Sqs:
    """boto3's client, with each call run on a thread, since the service is on this loop."""

    def __init__(self, url, key=DUMMY, attempts=1):
        self.client = _session().client(
            "sqs",
            endpoint_url=f"{url}/sqs",
            region_name="eu-west-1",
            config=Config(retries={"total_max_attempts": attempts}, parameter_validation=False),
            **{name: key[name] for name in DUMMY},
        )

    def __getattr__(self, action):
        return lambda **parameters: asyncio.to_thread(getattr(self.client, action), **parameters)

    async def create(self, name="orders", **attributes):
        if name.endswith(".fifo"):
            attributes["FifoQueue"] = "true"
        made = await self.create_queue(QueueName=name, Attributes={k: str(v) for k, v in attributes.items()})
        return SqsQueue(self, made["QueueUrl"])

    async def refusal(self, call):
        """The name of the class of the exception that `call` raises, and its code."""
        with pytest.raises(ClientError) as caught:
            await call
        return type(caught.value).__name__, caught.value.response["Error"]["Code"]


class SqsQueue:
    def __init__(self, sqs, url):
        self.sqs = sqs
        self.url = url
        self.arn = f"arn:aws:sqs:eu-west-1:000000000000:{url.rpartition('/')[2]}"

    def __getattr__(self, action):
        return lambda **parameters: getattr(self.sqs, action)(QueueUrl=self.url, **parameters)

    def send(self, body="hello", **parameters):
        return self.send_message(MessageBody=body, **parameters)

    async def receive(self, **parameters):
        everything = {"MessageSystemAttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        answer = await self.receive_message(**{"MaxNumberOfMessages": 10, **everything, **parameters})
        return answer.get("Messages", [])

    def delete(self, message):
        return self.delete_message(ReceiptHandle=message["ReceiptHandle"])

    async def attributes(self):
        return (await self.get_queue_attributes(AttributeNames=["All"]))["Attributes"]


def bodies(messages):
    return [message["Body"] for message in messages]


def common(code):
    """A refusal for which SQS's service model has no class."""
    return "ClientError", code


@pytest.fixture
def sqs(service):
    return Sqs(service.url)


@pytest.fixture
async def orders(sqs):
    return await sqs.create()
