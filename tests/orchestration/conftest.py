import dagster as dg
import pytest


@pytest.fixture
def instance(monkeypatch):
    # Each run would reset Python's logging, which can deadlock with another run that is logging in the same process.
    monkeypatch.setattr(dg.DagsterInstance, "get_yaml_python_handlers", lambda _: [])
    with dg.instance_for_test() as instance:
        yield instance
