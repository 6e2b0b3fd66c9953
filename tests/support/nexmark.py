"""The Nexmark queries, written from their definitions, and events from the generator in the crate `nexmark`.

Query 12 counts by processing time, and is left out. Query 13 joins a side input, which here is an ordinary table.
"""

import json
import subprocess
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

from platformdirs import user_cache_dir

from tests.support.lake import MIDNIGHT

SCHEMAS = {
    "person": "id long, name string, email_address string, city string, state string, date_time timestamp",
    "auction": "id long, item_name string, initial_bid long, reserve long, date_time timestamp, expires timestamp, "
    "seller long, category long",
    "bid": "auction long, bidder long, price long, channel string, url string, date_time timestamp, extra string",
}
_VALID_BIDS = "auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires"
_RANKS = {"low": "price < 10000", "middle": "price >= 10000 AND price < 1000000", "high": "price >= 1000000"}
_STATISTICS = ", ".join(
    f"count({what}) FILTER (WHERE {test}) AS {rank}_{name}"
    for name, what in {"bids": "*", "bidders": "DISTINCT bidder", "auctions": "DISTINCT auction"}.items()
    for rank, test in {"all": "true", **_RANKS}.items()
)

QUERIES = {
    0: "SELECT auction, bidder, price, date_time, extra FROM bid",
    1: "SELECT auction, bidder, 0.908 * price AS euros, date_time, extra FROM bid",
    2: "SELECT auction, price FROM bid WHERE auction % 123 = 0",
    3: """SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id
          WHERE a.category = 10 AND upper(p.state) IN ('OR', 'ID', 'CA')""",
    4: f"""SELECT category, avg(final) AS mean_price
           FROM (SELECT a.category, max(b.price) AS final FROM {_VALID_BIDS} GROUP BY a.id, a.category)
           GROUP BY category""",
    5: """WITH counted AS (
              SELECT auction, count(*) AS bids, window.start AS opens FROM bid
              GROUP BY window(date_time, '10 seconds', '2 seconds'), auction)
          SELECT c.opens, c.auction, c.bids
          FROM counted c JOIN (SELECT opens, max(bids) AS most FROM counted GROUP BY opens) m
            ON c.opens = m.opens AND c.bids >= m.most""",
    6: f"""SELECT seller, avg(final) OVER (PARTITION BY seller ORDER BY expires, id ROWS 9 PRECEDING) AS mean_price
           FROM (SELECT a.id, a.seller, a.expires, max(b.price) AS final FROM {_VALID_BIDS} GROUP BY ALL)""",
    7: """SELECT b.auction, b.price, b.bidder, b.date_time FROM bid b
          JOIN (SELECT max(price) AS highest, window.end AS closes FROM bid GROUP BY window(date_time, '10 seconds')) w
            ON b.price = w.highest AND b.date_time BETWEEN w.closes - INTERVAL 10 SECONDS AND w.closes""",
    8: """SELECT p.id, p.name, p.opens
          FROM (SELECT id, name, window.start AS opens FROM person GROUP BY id, name, window(date_time, '10 seconds')) p
          JOIN (SELECT seller, window.start AS opens FROM auction GROUP BY seller, window(date_time, '10 seconds')) a
            ON p.id = a.seller AND p.opens = a.opens""",
    9: f"""SELECT * EXCEPT (place) FROM (
               SELECT a.*, b.bidder, b.price, b.date_time AS bid_time,
                      row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time, b.bidder) AS place
               FROM {_VALID_BIDS})
           WHERE place = 1""",
    10: """SELECT auction, bidder, price, date_time, date_format(date_time, 'yyyy-MM-dd') AS day,
                  date_format(date_time, 'HH:mm') AS minute FROM bid""",
    11: """SELECT bidder, count(*) AS bids, session_window.start AS opens, session_window.end AS closes FROM bid
           GROUP BY bidder, session_window(date_time, '10 seconds')""",
    13: "SELECT b.auction, b.bidder, b.price, b.date_time, s.value FROM bid b JOIN side s ON b.auction % 10000 = s.key",
    14: """SELECT auction, bidder, 0.908 * price AS euros, date_time,
                  CASE WHEN hour(date_time) BETWEEN 8 AND 18 THEN 'day'
                       WHEN hour(date_time) <= 6 OR hour(date_time) >= 20 THEN 'night' ELSE 'other' END AS time_of_day,
                  regexp_count(extra, 'c') AS letters
           FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000""",
    15: f"SELECT to_date(date_time) AS day, {_STATISTICS} FROM bid GROUP BY 1",
    16: f"""SELECT channel, to_date(date_time) AS day, max(date_format(date_time, 'HH:mm')) AS minute, {_STATISTICS}
            FROM bid GROUP BY 1, 2""",
    17: f"""SELECT auction, to_date(date_time) AS day, count(*) AS bids,
                   {", ".join(f"count_if({test}) AS {rank}_bids" for rank, test in _RANKS.items())},
                   min(price) AS least, max(price) AS most, avg(price) AS mean, sum(price) AS total
            FROM bid GROUP BY 1, 2""",
    18: """SELECT * EXCEPT (place) FROM (
               SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC, price, extra) AS place
               FROM bid)
           WHERE place = 1""",
    19: """SELECT * FROM (
               SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time, extra) AS place
               FROM bid)
           WHERE place <= 10""",
    20: """SELECT b.*, a.item_name, a.date_time AS opened, a.seller FROM bid b JOIN auction a ON b.auction = a.id
           WHERE a.category = 10""",
    21: """SELECT auction, bidder, price, channel,
                  CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
                       WHEN 'baidu' THEN '3' ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
           FROM bid WHERE url RLIKE '(&|^)channel_id=' OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')""",
    22: """SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS first_folder,
                  split_part(url, '/', 5) AS second_folder, split_part(url, '/', 6) AS third_folder FROM bid""",
}


def generated(count, batches):
    """Events by type, in batches. Their times start at `MIDNIGHT`, and run four times as slowly as the generator's."""
    root = Path(user_cache_dir("lakehouse")) / "nexmark"
    if not (generator := root / "bin" / "nexmark").exists():
        subprocess.run(["cargo", "install", "nexmark@0.2.0", "--features", "bin", "--root", root], check=True)
    lines = subprocess.run([generator, "--no-wait", "-n", str(count)], check=True, capture_output=True).stdout
    found, start = [defaultdict(list) for _ in range(batches)], None
    for number, line in enumerate(lines.splitlines()):
        ((kind, event),) = json.loads(line).items()
        start = start or event["date_time"]
        for name in event.keys() & {"date_time", "expires"}:
            event[name] = MIDNIGHT + timedelta(milliseconds=4 * (event[name] - start))
        columns = [column.split()[0] for column in SCHEMAS[kind.lower()].split(", ")]
        found[number * batches // count][kind.lower()].append({name: event[name] for name in columns})
    return found
