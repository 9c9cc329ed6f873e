"""examples/shop does what its page says."""

import shlex
import shutil
import sys
from pathlib import Path

from tests.support.examples import blocks, run_examples
from tests.support.ports import free_port
from tests.support.process import LEASEBUS, ROOT, Serve, run
from tests.support.programs import need


def test_an_order_is_charged_once_and_one_that_is_rolled_back_never(serve, tmp_path):
    shutil.copytree(ROOT / "examples/shop", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*"))
    page = (tmp_path / "README.md").read_text()
    create, install, serving, working = blocks(page, "sh")[0].splitlines()
    need("sqlite3")
    run(need("bash"), "-ec", f"{create}; {Path(sys.executable).parent}/{install}", cwd=tmp_path)

    server = serve(*shlex.split(serving)[2:])
    worker = [*LEASEBUS, *shlex.split(working)[1:]]
    with Serve(worker, port=free_port(), folder=tmp_path, env={"LEASEBUS_URL": server.url}):
        run_examples(page, server.port, tmp_path)
