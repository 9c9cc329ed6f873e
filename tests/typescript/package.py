"""The TypeScript package, packed as its manual says."""

import shutil

from tests.support.examples import blocks
from tests.support.process import ROOT, run

MANUAL = (ROOT / "docs/typescript.md").read_text()
QUICK_NPM = {"npm_config_audit": "false", "npm_config_fund": "false", "npm_config_prefer_offline": "true"}
_FOLDER = "clients/typescript"


def pack(root):
    """Make `root` a copy of the part of the repository that the package needs, and pack it there."""
    built = shutil.ignore_patterns("node_modules", "dist", "openapi.ts", "*.tgz")
    for folder in "openapi", _FOLDER:
        shutil.copytree(ROOT / folder, root / folder, ignore=built)
    run("bash", "-ec", blocks(MANUAL, "sh")[0], cwd=root, env=QUICK_NPM, timeout=300)


def tarball(root):
    [found] = (root / _FOLDER).glob("*.tgz")
    return found
