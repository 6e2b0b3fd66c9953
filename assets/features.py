"""Take rate: the share of a title's impressions that lead to a play."""

import lakehouse as lh
from assets.cleaned import impressions, playbacks

attributions = lh.interval_join(
    "features.attributions",
    impressions,
    playbacks,
    key=["profile_id", "title_id"],
    before="0s",
    after="6h",
    how="left",
    match="first",
    description="Each impression with its first play within six hours, or with none once they have passed.",
)

take_rate = lh.aggregate(
    "features.take_rate",
    key=["title_id"],
    window="1h",
    # Impressions are counted as they come, without waiting six hours for their attribution.
    metrics={"impressions": lh.count(impressions), "plays": lh.count(attributions, "playback_id")},
    derive={"take_rate": "plays / impressions"},
    description="For each title and hour: impressions, those that led to a play, and their ratio.",
)
