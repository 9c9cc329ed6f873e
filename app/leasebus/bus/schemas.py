"""Checking payloads against schemas in a child process, which a hostile pair can kill without harm."""

import asyncio
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import msgspec

from leasebus.model.errors import Unavailable
from leasebus.queues.background import Background
from leasebus.queues.group_commit import ITEM_WEIGHT, GroupCommit

from . import schema_process
from .schema_process import CPU_SECONDS, LENGTH_BYTES, Fault, Job, frame

_EXHAUSTED = {
    -signal.SIGPROF: f"checking it takes more than {CPU_SECONDS} s of processor time",
    -signal.SIGABRT: "checking it takes too much memory",
    -signal.SIGSEGV: "checking it recurses too deeply",
    -signal.SIGBUS: "checking it recurses too deeply",
}

_Answer: TypeAlias = list[list[Fault]] | Unavailable

_decode = msgspec.msgpack.Decoder(list[list[Fault]]).decode


class Schemas:
    """The process starts with the first check, and again after each death."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._process: Process | None = None
        self._stopped = False
        self._checks: GroupCommit[list[Job], list[list[Fault]]] = GroupCommit(self._check_all)

    async def check(self, jobs: list[Job]) -> list[list[Fault]]:
        """The faults of each job. The jobs share one allowance of time, and past it every payload is at fault."""
        weight = sum(ITEM_WEIGHT + len(job.schema) + sum(map(len, job.payloads)) for job in jobs)
        return await self._checks.submit(jobs, weight)

    async def _check_all(self, requests: Sequence[list[Job]]) -> list[_Answer]:
        answers: list[_Answer] = []
        while len(answers) < len(requests):
            answered, was_running = len(answers), self._process is not None
            process = self._process = self._process or await self._start()
            assert process.stdin and process.stdout
            if not process.stdin.is_closing():
                process.stdin.write(b"".join(map(frame, requests[answered:])))
            try:
                for _ in requests[answered:]:
                    length = int.from_bytes(await process.stdout.readexactly(LENGTH_BYTES))
                    answers.append(_decode(await process.stdout.readexactly(length)))
            except (asyncio.IncompleteReadError, ConnectionError):
                self._process = None
                status = await process.wait()
                # Only time is counted per request. Any other death may be owed to what came before, so the
                # request gets a process to itself before it is blamed.
                if status == -signal.SIGPROF or not (was_running or len(answers) > answered):
                    answers.append(_blame(requests[len(answers)], status))
        return answers

    async def _start(self) -> Process:
        if self._stopped:
            raise Unavailable("The service is stopping. Repeat the call.")
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", schema_process.__file__),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            start_new_session=True,  # Ctrl-C is for the service, which still has requests to finish
        )
        self._background.spawn(self._end_with_service(process))
        return process

    async def _end_with_service(self, process: Process) -> None:
        """If the service is killed instead, the process sees the end of its input."""
        try:
            await process.wait()
        except asyncio.CancelledError:
            self._stopped = True
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
            raise


def _blame(jobs: list[Job], status: int) -> _Answer:
    if status not in _EXHAUSTED:
        return Unavailable(f"The process that checks schemas ended with status {status}. Repeat the call.")
    complaint = f"{_EXHAUSTED[status]}. Simplify the schema, or send less at a time"
    return [[Fault(place, "", complaint) for place in range(len(job.payloads) or 1)] for job in jobs]
