"""The Python recipe for long jobs. tests/project runs the page's console examples."""

import runpy

from leasebus.client import State, from_json
from leasebus.testing import leasebus  # noqa: F401 (a fixture)
from tests.support.examples import blocks
from tests.support.process import ROOT

PAGE = (ROOT / "docs/flows.md").read_text().partition("\n## Long jobs")[2]


def test_the_python_handler_reports_to_the_end(request, tmp_path):
    (tmp_path / "exports.py").write_text(*blocks(PAGE, "python"))
    example, sandbox = runpy.run_path(tmp_path / "exports.py"), request.getfixturevalue("leasebus")
    sandbox.connect(example["bus"])
    example["bus"].sync.commands.dispatch(example["Export"](rows=3), operation_id="export")

    sandbox.drain(example["bus"])

    message = sandbox.client.get_message("messages", "export")
    assert (message.state, from_json(message.progress)) == (State.COMPLETED, {"rows": 3, "of": 3})
