import pytest

import lakehouse as lh
from lakehouse.readers.kafka.settings import Settings


def test_a_consumers_properties_can_be_pasted_whole():
    pasted = {"key.deserializer": "x", "value.deserializer": "x", "enable.auto.commit": "true", "client.id": "ours"}
    options = Settings("127.0.0.1:1", pasted | {"auto.offset.reset": "latest"}, {}).for_spark()
    assert options["kafka.client.id"] == "ours"
    assert not [name for name in options if "deserializer" in name or name.endswith(("auto.commit", "offset.reset"))]


def test_a_callback_reaches_the_polling_client_and_is_refused_for_spark():
    assert Settings("127.0.0.1:1", {}, {"oauth_cb": print}).for_polling()["oauth_cb"] is print
    with pytest.raises(lh.LakehouseError, match=r"oauth_cb is a function.*polling_properties"):
        Settings("127.0.0.1:1", {"oauth_cb": print}, {})
