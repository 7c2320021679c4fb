import json
from typing import NamedTuple

import pytest

from sdrm._cli.app import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def refusal(self):
        """The one line that a refused command prints."""
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs `sdrm` with the given arguments, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Run(status, *capsys.readouterr())

    return run
