"""The process that runs JSON Schemas. It answers each request from its input, under limits on time and memory.

A validator cannot be interrupted, and no inspection of a schema bounds its work: `uniqueItems` over long
integers, a few nested `anyOf` or one large pattern take minutes, and a long chain of `$ref` overflows the stack.
So the checks run in a fork, which dies of a request that asks too much. Its parent answers that request with the
cause, and forks again, which takes far less time than starting Python.

It runs as a script and imports nothing of ours, so it starts quickly and stays small.
"""

import os
import resource
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import msgspec

if TYPE_CHECKING:
    from jsonschema_rs import JsonTextValidator

LENGTH_BYTES = 4

_COMPLAINT_CHARACTERS = 300
_FORK_AGAIN = 75  # the exit status of a fork that has answered, and is not to be used again


class Allowance(NamedTuple):
    """What the checks of one request may use."""

    cpu_seconds: float  # processor time, so that a busy machine refuses nothing
    memory_bytes: int


# A request that outgrows one starts again under the next, in another process. So a runaway check keeps its
# neighbours waiting for a hundredth of the time that it gets in the end.
ALLOWANCES = Allowance(0.02, 2**28), Allowance(0.2, 2**29), Allowance(2, 2**30)
_LARGEST = ALLOWANCES[-1]

_EXHAUSTED = {
    -signal.SIGPROF: f"checking it takes more than {_LARGEST.cpu_seconds} s of processor time",
    -signal.SIGABRT: "checking it takes too much memory",
    -signal.SIGSEGV: "checking it recurses too deeply",
    -signal.SIGBUS: "checking it recurses too deeply",
}


class Job(NamedTuple):
    schema: bytes
    payloads: list[bytes]  # with none, the schema itself is checked


class Fault(NamedTuple):
    place: int  # of the payload in its job
    path: str  # such as `.pets[2].name`, in the payload or the schema
    complaint: str


# The faults of each job, or why the request outgrew its allowance.
Answer = list[list[Fault]] | str


def frame(value: object) -> bytes:
    packed = msgspec.msgpack.encode(value)
    return len(packed).to_bytes(LENGTH_BYTES) + packed


@lru_cache(maxsize=1_024)
def _validator(schema: bytes) -> "JsonTextValidator":
    from jsonschema_rs import JsonTextValidator  # here, so that the service does not load it

    # Both the schema and the payloads stay text, so no number is rounded. The mask keeps payloads out of logs.
    return JsonTextValidator(schema.decode(), offline=True, validate_formats=True, mask="the value")


def _faults(job: Job) -> list[Fault]:
    try:
        validator = _validator(job.schema)
    except Exception as error:
        return [_fault(place, error) for place in range(len(job.payloads) or 1)]
    faults = []
    for place, payload in enumerate(job.payloads):
        try:
            validator.validate(payload)
        except ValueError as error:
            faults.append(_fault(place, error))
    return faults


def _fault(place: int, error: Exception) -> Fault:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in getattr(error, "instance_path", ()))
    complaint = getattr(error, "message", None) or str(error)
    return Fault(place, "".join(steps)[:_COMPLAINT_CHARACTERS], complaint[:_COMPLAINT_CHARACTERS])


def _check(jobs: list[Job], allowance: Allowance) -> Answer:
    """The kernel ends the process when the timer runs out."""
    # Registered schemas compile on time of their own. A large one would otherwise never reach the cache.
    signal.setitimer(signal.ITIMER_PROF, _LARGEST.cpu_seconds)
    for job in jobs:
        if job.payloads:
            with suppress(Exception):  # `_faults` reports it
                _validator(job.schema)
    signal.setitimer(signal.ITIMER_PROF, allowance.cpu_seconds)
    faults = [_faults(job) for job in jobs]
    signal.setitimer(signal.ITIMER_PROF, 0)
    return faults


def _read(count: int) -> bytearray:
    """Unbuffered, so that a fork which dies leaves the later requests to the next."""
    data = bytearray()
    while len(data) < count:
        if not (chunk := os.read(sys.stdin.fileno(), min(count - len(data), 2**16))):
            os._exit(0)  # the service has gone
        data += chunk
    return data


def _write(answer: Answer) -> None:
    sys.stdout.buffer.write(frame(answer))
    sys.stdout.buffer.flush()


def _answer_requests(allowance: Allowance) -> None:
    decode = msgspec.msgpack.Decoder(list[Job]).decode
    inherited = resource.getrlimit(resource.RLIMIT_AS)
    while True:
        jobs = decode(_read(int.from_bytes(_read(LENGTH_BYTES))))
        # Only the check is limited: a death in the middle of a read or a write would garble the stream.
        with suppress(ValueError):  # the limit is lower already, or the system has none
            resource.setrlimit(resource.RLIMIT_AS, (allowance.memory_bytes, inherited[1]))
        try:
            answer = _check(jobs, allowance)
        except MemoryError:
            os.abort()  # as the validator does
        resource.setrlimit(resource.RLIMIT_AS, inherited)
        _write(answer)
        if allowance == _LARGEST:  # a death here is a refusal, so no request inherits another's use of memory
            os._exit(_FORK_AGAIN)


def _serve(allowance: Allowance) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    _validator(b"{}")  # loads the library once, for every fork
    while True:
        if not os.fork():
            _answer_requests(allowance)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status in _EXHAUSTED:
            _write(_EXHAUSTED[status])
        elif status != _FORK_AGAIN:
            return


if __name__ == "__main__":
    _serve(ALLOWANCES[int(sys.argv[1])])
