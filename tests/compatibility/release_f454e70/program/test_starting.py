"""The commands that need no Spark. `dev` and `demo` are stopped by a real obstacle, with 1; a wrong flag gives 2."""

import json
import socket

import pytest

from tests.compatibility.release_f454e70.program import PROJECT
from tests.support.command import lakehouse


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield str(server.getsockname()[1])


def test_init_writes_a_project_that_loads(tmp_path):
    lakehouse("init", "shop", cwd=tmp_path)
    status = json.loads(lakehouse("status", "--json", cwd=tmp_path / "shop").stdout)
    assert "features.take_rate" in [item["table"] for item in status]


def test_dev_gets_as_far_as_its_port(taken_port):
    assert taken_port in lakehouse("dev", "--port", taken_port, "--module", "visits", cwd=PROJECT, code=1).stderr


def test_demo_gets_as_far_as_its_port(taken_port, tmp_path):
    done = lakehouse(
        "demo",
        "--port",
        taken_port,
        "--history",
        "1h",
        "--rate",
        "2.5",
        "--traffic-for",
        "5m",
        "--seed",
        "7",
        cwd=tmp_path,
        code=1,
    )
    assert taken_port in done.stderr
