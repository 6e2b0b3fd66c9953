import pytest

from tests.support import broker as kafka


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    broker = kafka.Broker(tmp_path_factory.mktemp("kafka"))
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
