"""Events and titles as they land, each file read once."""

import lakehouse as lh

raw_impressions = lh.source(
    "raw.impressions",
    lh.Files("impressions"),
    schema="impression_id string, profile_id string, title_id string, event_time timestamp, device string",
    event_time="event_time",
    watermark_delay="30s",
    partition="hour",
    description="A title was shown to a profile.",
)

raw_playbacks = lh.source(
    "raw.playbacks",
    lh.Files("playbacks"),
    schema="playback_id string, profile_id string, title_id string, event_time timestamp",
    event_time="event_time",
    watermark_delay="30s",
    partition="hour",
    description="A profile started to play a title.",
)

titles = lh.reference(
    "raw.titles",
    lh.Files("titles"),
    schema="title_id string, genre string",
    key=["title_id"],
    description="The catalogue. The last row to land for a title wins.",
)
