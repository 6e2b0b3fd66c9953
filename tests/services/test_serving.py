"""The example of docs/features.md, from events to a training set and to a real Valkey."""

import random
import re
from datetime import datetime

import valkey

import lakehouse as lh
from examples.sinks.to_valkey import lookup, to_valkey
from tests.services.servers import Valkey
from tests.support.command import ROOT
from tests.support.lake import at

USERS = ["u1", "it's: [u2]", "idle"]
FEATURES = ["clicks_1h", "clicks_7d", "skus_1h", "skus_7d"]


def test_what_is_served_at_a_step_is_what_the_training_set_has_for_that_time(lake):
    page, rng, clicked = {}, random.Random(1), []
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/features.md").read_text(), re.DOTALL)[:2]:
        exec(block, page)
    lake.land("prices", [{"sku": "a", "cents": 5, "at": at(-999)}])
    with Valkey() as server, valkey.Valkey.from_url(server.url) as store:
        online = to_valkey("sinks.habits", page["current"], server.url, key=["user_id"])
        for step in (1, 2):
            for source in ("web", "app"):
                users = rng.choices(USERS if step == 1 else USERS[:2], k=12)
                clicks = [
                    {"user_id": u, "sku": rng.choice("abc"), "at": at(step, -rng.randrange(1, 60))} for u in users
                ]
                lake.land(source, [*clicks, {"user_id": "u1", "sku": "after", "at": at(step, 1)}])
                clicked += clicks
            lake.land("offers", [{"user_id": user, "sku": "a", "at": at(step)} for user in USERS])
            lake.run(page["training"], online)

            for user in USERS:
                (trained,) = lh.Lake().get(page["training"], user_id=user, at=at(step))
                (current,), served = lh.Lake().get(page["current"], user_id=user), lookup(store, online.name, user)
                assert datetime.fromisoformat(served["window_end"]) == current["window_end"] == at(step)
                assert [served[n] for n in FEATURES] == [current[n] for n in FEATURES] == [trained[n] for n in FEATURES]
                assert trained["cents"] == 5

        idle = sum(click["user_id"] == "idle" for click in clicked)
        assert [lookup(store, online.name, "idle")[name] for name in FEATURES[:2]] == [0, idle] != [0, 0]

        for source in ("web", "app"):
            lake.erase(page[source], "user_id = 'idle'")
        lake.run(online)
        assert lookup(store, online.name, "idle") is None
