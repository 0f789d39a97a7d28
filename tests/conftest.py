"""Fixtures and settings shared by all tests."""

import io
import json
import os
import sys
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from posterity.cli.main import main

os.environ["MPLBACKEND"] = "agg"
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def json(self):
        """Standard output as strict JSON, of a command that must have succeeded."""
        assert self.status == 0, self.stderr
        return json.loads(self.stdout, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def command(capfd, monkeypatch):
    """Run the command in this process: `command("rate", "3/10", stdin=b"...")`."""
    monkeypatch.setenv("COLUMNS", "80")

    def run_command(*arguments, stdin=b""):
        content = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content), encoding="utf-8"))
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, *capfd.readouterr())

    return run_command
