"""The examples of docs/python.md. Each is a file, and a comment after a `print` is what it prints."""

import re
import runpy
import sys

import pytest

from leasebus.client import AsyncClient
from leasebus.testing import leasebus  # noqa: F401 (a fixture)
from tests.support.examples import blocks
from tests.support.process import ROOT, run

PAGE = (ROOT / "docs/python.md").read_text()
FILES = {code.split()[1]: code for code in blocks(PAGE, "python")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("shelter", None)


@pytest.mark.parametrize("name", [name for name in FILES if "print(" in FILES[name]])
def test_an_example_prints_what_it_says(name, folder, request, capsys, monkeypatch):
    if name == "in_process.py":
        monkeypatch.setenv("LEASEBUS_URL", "in-process")
    else:
        request.getfixturevalue("leasebus").work(__import__("shelter").bus)
    runpy.run_path(folder / name)
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", FILES[name])


def test_the_example_test_passes_in_a_project_of_its_own_whatever_the_environment_holds(folder):
    env = {"LEASEBUS_ADMIN_KEY": "k" * 40, "LEASEBUS_DATABASE_URL": "nonsense", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = run(sys.executable, "-m", "pytest", "-p", "leasebus.testing", "test_shelter.py", cwd=folder, env=env)
    assert "1 passed" in done.stdout


def test_every_method_of_the_client_is_listed():
    assert [name for name in dir(AsyncClient) if name[0] != "_" and f"`{name}`" not in PAGE] == ["close"]
