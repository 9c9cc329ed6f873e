"""Programs that use the packed package, run by Node.js against a real service."""

import asyncio
import json
import os
import shutil
from asyncio.subprocess import PIPE, STDOUT
from contextlib import suppress
from pathlib import Path

import pytest

from tests.client.relay import Relay
from tests.generated.once import once
from tests.support.examples import blocks
from tests.support.process import run
from tests.support.programs import need
from tests.support.waiting import soon, until
from tests.typescript.package import MANUAL, QUICK_NPM, pack, tarball

PRELUDE = """
import assert from "node:assert/strict";
import { Client, LeasebusError, RawJson, Worker } from "leasebus-client";
const client = new Client();
"""


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    """A project that has installed the tarball, and compiled `app/` and the manual's examples against it."""
    need("npm")
    packed = tarball(once(tmp_path_factory, "typescript-package", pack))

    def build(folder):
        # The compiler and the database drivers come from the package's own development, one folder up.
        project = shutil.copytree(Path(__file__).parent / "app", folder / "app")
        (folder / "node_modules").symlink_to(packed.parent / "node_modules")
        for block in blocks(MANUAL, "ts"):
            (project / block.split()[1]).write_text(block)
        run("npm", "install", "--offline", packed, cwd=project, env=QUICK_NPM)
        run(folder / "node_modules/.bin/tsc", cwd=project)

    return once(tmp_path_factory, "typescript-app", build) / "app"


class Program:
    def __init__(self, process):
        self.process = process
        self.output = ""
        self._reading = asyncio.create_task(self._read())

    async def _read(self):
        while chunk := await self.process.stdout.read(65536):
            self.output += chunk.decode(errors="replace")

    async def says(self, text, times=1):
        with suppress(AssertionError):
            await until(lambda: self.output.count(text) >= times or self._reading.done())
        assert self.output.count(text) >= times, self.output

    def proceed(self):
        """Let the handlers that wait for the test go on."""
        self.process.stdin.write(b"\n")

    async def exit_status(self):
        await soon(asyncio.shield(self._reading))
        return await self.process.wait()

    async def succeeds(self):
        assert await self.exit_status() == 0, self.output
        return self.output

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.exit_status()


@pytest.fixture
async def node(app, service):
    """`await node("dist/chores.js", BANK_URL=...)` starts a program in the project, aimed at the service."""
    programs = []

    async def node(*arguments, **env):
        env = os.environ | {"LEASEBUS_URL": service.url} | env
        process = await asyncio.create_subprocess_exec(
            "node", *arguments, cwd=app, env=env, stdin=PIPE, stdout=PIPE, stderr=STDOUT
        )
        programs.append(Program(process))
        return programs[-1]

    yield node
    for program in programs:
        await program.kill()


@pytest.fixture
def script(node):
    """`await script(source)` runs JavaScript that has `client` and `assert` to its end, and gives what it printed."""

    async def script(source, **env):
        return await (await node("--input-type=module", "--eval", PRELUDE + source, **env)).succeeds()

    return script


@pytest.fixture
def work(node):
    """`await work(concurrency=1)` starts the worker of `app/chores.ts` with those options."""

    async def work(url=None, **options):
        return await node("dist/chores.js", json.dumps(options), **({"LEASEBUS_URL": url} if url else {}))

    return work


@pytest.fixture
async def relay(service):
    async with Relay(service.url) as relay:
        yield relay
