import shutil

import pytest

from tests.compatibility.archives import unpack
from tests.compatibility.release_59f441c import KAFKA
from tests.support.broker import Broker


@pytest.fixture(scope="package")
def broker(tmp_path_factory):
    """The one that the stored lake read, on new ports."""
    broker = Broker(folder := tmp_path_factory.mktemp("kafka"))
    shutil.rmtree(folder / "data")
    unpack(KAFKA, folder / "data")
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
