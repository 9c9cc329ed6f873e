"""How each language's example is generated and run."""

import asyncio
import os
import shlex
from asyncio.subprocess import PIPE, STDOUT
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.examples import blocks
from tests.support.process import ROOT, run
from tests.support.programs import missing, need
from tests.support.waiting import soon


@dataclass
class Language:
    heading: str  # in docs/clients.md
    source: str
    folder: str  # where the programs run
    command: str
    programs: tuple[str, ...]
    library_check: tuple[str, ...] = ()

    def check_machine(self):
        for program in self.programs:
            need(program)
        if self.library_check and run(*self.library_check, check=False).returncode:
            missing(f"the {self.heading} libraries in .ci/packages.txt")

    def generating_commands(self):
        _, section = (ROOT / "docs/clients.md").read_text().split(f"\n## {self.heading}\n")
        return blocks(section, "sh")[0]


_GUZZLE = ("php", "-r", "require 'GuzzleHttp/autoload.php'; mb_strlen('');")
_TYPHOEUS = ("ruby", "-e", "gem 'typhoeus'")

LANGUAGES = {
    "typescript": Language("TypeScript", "examples/typescript", "examples/typescript", "node dist/{}.js", ("npm",)),
    "go": Language("Go", "examples/go", "examples/go", "bin/{}", ("java", "go")),
    "php": Language("PHP", "examples/php", "examples/php", "php {}.php", ("java", "php"), _GUZZLE),
    "ruby": Language("Ruby", "examples/ruby", "examples/ruby", "ruby {}.rb", ("java", "ruby"), _TYPHOEUS),
    "python": Language("Python, generated", "tests/generated/python", ".", "python {}.py", ()),
}


@dataclass
class Example:
    language: Language
    folder: Path
    env: dict[str, str]

    @asynccontextmanager
    async def running(self, program, *arguments, **env):
        command = *shlex.split(self.language.command.format(program)), *arguments
        process = await asyncio.create_subprocess_exec(
            *command, cwd=self.folder, env=os.environ | self.env | env, stdout=PIPE, stderr=STDOUT
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def produce(self, queue, operation_id, payload, **env):
        """The producer's exit status and output."""
        async with self.running("producer", queue, operation_id, payload, **env) as producer:
            output, _ = await soon(producer.communicate())
        return producer.returncode, output.decode().strip()


async def expect(process, line):
    printed = (await soon(process.stdout.readline())).decode()
    if printed != f"{line}\n":
        with suppress(ProcessLookupError):
            process.kill()
        printed += (await process.stdout.read()).decode()
    assert printed == f"{line}\n", printed


async def skip_to(process, text):
    """Read on to a line that holds `text`."""
    printed = ""
    while text not in printed:
        line = (await soon(process.stdout.readline())).decode()
        assert line, printed
        printed += line
