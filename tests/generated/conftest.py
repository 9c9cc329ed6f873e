"""Tools and generated clients, each made once however many processes share the test run."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.generated.languages import LANGUAGES, Example
from tests.generated.once import once
from tests.support.process import ROOT, run
from tests.typescript.package import QUICK_NPM, pack

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """The `bin` folder of an environment that holds `requirements.txt`."""

    def install(folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
        run(*pip, "install", "--no-compile", "--requirement", HERE / "requirements.txt", timeout=300)

    return once(tmp_path_factory, "tools", install) / "bin"


@pytest.fixture
def build(tmp_path_factory, request, service, settings):
    """`build("go")` is that language's example, generated and built as the manual says, and aimed at the service."""

    def build(name):
        language = LANGUAGES[name]
        language.check_machine()
        programs = request.getfixturevalue("tools") if name == "python" else Path(sys.executable).parent
        path = {"PATH": os.pathsep.join([str(programs), *os.get_exec_path()])}

        def generate(root):
            shutil.copytree(ROOT / "openapi", root / "openapi")
            generated = shutil.ignore_patterns("leasebus", "node_modules", "dist", "bin")
            shutil.copytree(ROOT / language.source, root / language.folder, ignore=generated, dirs_exist_ok=True)
            if name == "typescript":
                (root / "clients").symlink_to(once(tmp_path_factory, "typescript-package", pack) / "clients")
            quick_start = QUICK_NPM | {"JAVA_OPTS": "-XX:TieredStopAtLevel=1"}
            run("bash", "-ec", language.generating_commands(), cwd=root, env=path | quick_start, timeout=300)

        env = path | {"LEASEBUS_URL": service.url, "LEASEBUS_API_KEY": settings["admin_key"], "no_proxy": "*"}
        return Example(language, once(tmp_path_factory, name, generate) / language.folder, env)

    return build
