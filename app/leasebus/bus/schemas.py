"""Checking payloads against schemas in child processes, where a runaway check holds up no cheaper one."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from leasebus.model.errors import Unavailable
from leasebus.queues.background import Background
from leasebus.queues.group_commit import ITEM_WEIGHT, GroupCommit

from . import schema_process
from .schema_process import ALLOWANCES, LENGTH_BYTES, Answer, Fault, Job, frame

_decode = msgspec.msgpack.Decoder(Answer).decode


class Schemas:
    def __init__(self, background: Background) -> None:
        self._checkers = [_Checker(background, allowance) for allowance in range(len(ALLOWANCES))]

    async def check(self, jobs: list[Job]) -> list[list[Fault]]:
        """The faults of each job. The jobs share each allowance, and past the largest every payload is at fault."""
        weight = sum(ITEM_WEIGHT + len(job.schema) + sum(map(len, job.payloads)) for job in jobs)
        for checker in self._checkers:
            answer = await checker.requests.submit(jobs, weight)
            if not isinstance(answer, str):
                return answer
        complaint = f"{answer}. Simplify the schema, or send less at a time"
        return [[Fault(place, "", complaint) for place in range(len(job.payloads) or 1)] for job in jobs]


class _Checker:
    """The process for one of the allowances. It starts with its first request, and again if it is killed."""

    def __init__(self, background: Background, allowance: int) -> None:
        self._background = background
        self._allowance = allowance
        self._process: Process | None = None
        self._stopped = False
        self.requests: GroupCommit[list[Job], Answer] = GroupCommit(self._check)

    async def _check(self, requests: Sequence[list[Job]]) -> list[Answer]:
        for _ in range(2):
            self._process = self._process or await self._start()
            try:
                return await _exchange(self._process, requests)
            except (asyncio.IncompleteReadError, ConnectionError):
                self._process = None
        raise Unavailable("The process that checks schemas ended twice in a row. Repeat the call.")

    async def _start(self) -> Process:
        if self._stopped:
            raise Unavailable("The service is stopping. Repeat the call.")
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", schema_process.__file__, str(self._allowance)),
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                start_new_session=True,  # Ctrl-C is for the service, which still has requests to finish
            )
        except OSError as error:
            raise Unavailable(f"The process that checks schemas cannot start: {error}. Repeat the call.") from error
        self._background.spawn(self._end_with_service(process))
        return process

    async def _end_with_service(self, process: Process) -> None:
        """If the service is killed instead, the process sees the end of its input."""
        try:
            await process.wait()
        except asyncio.CancelledError:
            self._stopped = True
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its fork too
            await process.wait()


async def _exchange(process: Process, requests: Sequence[list[Job]]) -> list[Answer]:
    assert process.stdin and process.stdout
    if not process.stdin.is_closing():
        process.stdin.write(b"".join(map(frame, requests)))
    answers = []
    for _ in requests:
        length = int.from_bytes(await process.stdout.readexactly(LENGTH_BYTES))
        answers.append(_decode(await process.stdout.readexactly(length)))
    return answers
