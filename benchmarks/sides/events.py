"""Seeded impressions and plays, written to raw Iceberg tables. Any stretch of time can be made by itself.

One impression in four is played: most within a minute, and a tenth at any time in the next seven hours. One row in
fifty is sent twice, and one in a thousand has no title. A profile sees a title at most once a day, so no impression
has two plays in its window.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pyspark.sql import DataFrame, SparkSession

START = datetime(2026, 3, 1, tzinfo=UTC)
HOUR = 3600
TITLES = 1000
_LONGEST_WAIT = 7 * HOUR


@dataclass(frozen=True)
class Events:
    spark: SparkSession
    rate: float
    """Impressions a second. Times are seconds from `START`."""

    seed: int = 1

    def create(self) -> None:
        self.spark.sql("CREATE NAMESPACE IF NOT EXISTS raw")
        for name, rows in self.between(0, 0).items():
            create_like(name, rows)

    def append(self, start: float, end: float) -> None:
        for name, rows in self.between(start, end).items():
            rows.writeTo(name).append()

    def append_last_word(self, after: float) -> None:
        """A play and its impression much later, which take every watermark past all other rows."""
        at = f"timestamp_seconds({START.timestamp() + after + 16 * HOUR})"
        self.spark.sql(f"INSERT INTO raw.impressions VALUES ('last', 'last', 'last', {at}, 'tv')")
        self.spark.sql(f"INSERT INTO raw.playbacks VALUES ('last', 'last', 'last', {at})")

    def between(self, start: float, end: float) -> dict[str, DataFrame]:
        device = f"array('tv', 'phone', 'laptop')[{self._draw('device', 3)}] AS device"
        played = self._numbered(max(0, start - _LONGEST_WAIT), end).selectExpr("id", f"ms + {self._wait} AS ms")
        played = played.where(f"ms >= {round(start * 1000)} AND ms < {round(end * 1000)}")
        return {
            "raw.impressions": self._as_sent(self._numbered(start, end), "impression_id", device),
            "raw.playbacks": self._as_sent(played, "playback_id"),
        }

    def outcomes(self, end: float) -> DataFrame:
        """What a pipeline should count by `end`, from the draws themselves and with no join.

        Each sound impression has its `title_id`, and the milliseconds at which it was `shown` and `played`.
        """
        counts = f"NOT {self._is_broken('playback_id')} AND {self._wait} <= {6 * HOUR * 1000}"
        played = f"if({counts} AND ms + {self._wait} < {round(end * 1000)}, ms + {self._wait}, NULL)"
        sound = self._numbered(0, end).where(f"NOT {self._is_broken('impression_id')}")
        return sound.selectExpr(f"{self._title} AS title_id", "ms AS shown", f"{played} AS played")

    def _numbered(self, start: float, end: float) -> DataFrame:
        ids = self.spark.range(round(start * self.rate), round(end * self.rate))
        return ids.selectExpr("id", f"CAST(id * 1000 / {self.rate} AS bigint) AS ms")

    def _as_sent(self, rows: DataFrame, name: str, *others: str) -> DataFrame:
        rows = rows.selectExpr("*", f"explode(array_repeat(0, if({self._draw(f'{name} copied', 50)} = 0, 2, 1)))")
        return rows.selectExpr(
            f"hex(xxhash64(id, '{name}', {self.seed})) AS {name}",
            f"hex(xxhash64({self._profile}, {self.seed})) AS profile_id",
            f"if({self._is_broken(name)}, NULL, {self._title}) AS title_id",
            f"timestamp_millis({round(START.timestamp() * 1000)} + ms) AS event_time",
            *others,
        )

    @property
    def _wait(self) -> str:
        """The milliseconds until an impression is played, or null."""
        longest = f"if({self._draw('slow', 10)} = 0, {_LONGEST_WAIT * 1000}, 60000)"
        return f"if({self._draw('played', 4)} = 0, {self._draw('wait', longest)}, NULL)"

    @property
    def _profile(self) -> str:
        return f"id % {round(6 * HOUR * self.rate)}"

    @property
    def _title(self) -> str:
        """Each profile is shown four titles a day, six hours apart."""
        turn = f"id div {round(6 * HOUR * self.rate)} % 4"
        return f"concat('t', (pmod(xxhash64({self._profile}), {TITLES}) + {turn} * 251) % {TITLES})"

    def _is_broken(self, name: str) -> str:
        return f"({self._draw(f'{name} broken', 1000)} = 0)"

    def _draw(self, purpose: str, below: int | str) -> str:
        return f"CAST(pmod(xxhash64(id, '{purpose}', {self.seed}), {below}) AS int)"


def create_like(name: str, rows: DataFrame) -> None:
    """An empty table, partitioned by the hour like all of them."""
    time = "window_start" if "window_start" in rows.columns else "event_time"
    columns = ", ".join(f"{field.name} {field.dataType.simpleString()}" for field in rows.schema)
    rows.sparkSession.sql(f"CREATE TABLE {name} ({columns}) USING iceberg PARTITIONED BY (hours({time}))")


def instant(seconds: float) -> datetime:
    return START + timedelta(seconds=seconds)
