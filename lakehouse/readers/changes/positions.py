"""Turns a change's place in its database's log into one number, which rises with that log."""

from pyspark.sql import Column
from pyspark.sql import functions as F

TYPE = "decimal(38,0)"
# A position's last digit tells what kind of change it is. The 18 before it give its place within a transaction.
SNAPSHOT_ROW, REMOVAL, WRITE = 0, 1, 2
TRANSACTION_UNIT = 10**19

# The fields of `source` that tell the place, in any database.
FIELDS = ("lsn", "sequence", "file", "pos", "commit_lsn", "change_lsn", "commit_scn", "scn", "ord", "wallTime")

# SQL Server's numbers have 80 bits, which leaves this many digits for the place within a transaction.
_DIGITS_LEFT = 12


def position(source: Column, op: Column) -> Column:
    """Null if `source`, a map of texts, tells of no place. A snapshot's rows come before the change at theirs."""
    lsn = F.coalesce(_number(source["lsn"]), _number(F.get(F.from_json(source["sequence"], "array<string>"), 1)))
    transaction = F.coalesce(
        _in_postgres(source, lsn),
        _in_binlog(source, op),
        F.coalesce(_number(source["commit_scn"]), _number(source["scn"])).cast("string"),  # Oracle
        _in_mongodb(source, op),
    )
    # Where MongoDB gives no wall time, `ts_ms` is the second in which `ord` counts.
    counts = [source["scn"], F.when(source["wallTime"].isNull(), source["ord"])]
    within = F.when(op == "r", 0).otherwise(F.coalesce(lsn, *map(_number, counts), F.lit(0)))
    place = F.coalesce(F.concat(transaction, F.lpad(within.cast("string"), 18, "0")), _in_sql_server(source, op))
    return F.concat(place, kind(op).cast("string")).cast(TYPE)


def kind(op: Column) -> Column:
    return F.when(op == "r", SNAPSHOT_ROW).when(op.isin("d", "t"), REMOVAL).otherwise(WRITE)


def _number(text: Column) -> Column:
    return F.when(text.rlike(r"^\d{1,18}$"), text.cast("decimal(18,0)"))


def _in_postgres(source: Column, lsn: Column) -> Column:
    """It sends transactions in the order of their commits, so an lsn may lie before the commit that came last."""
    last_commit = _number(F.get(F.from_json(source["sequence"], "array<string>"), 0))
    return F.when(lsn.isNotNull(), F.greatest(last_commit, lsn)).cast("string")


def _in_binlog(source: Column, op: Column) -> Column:
    """`row` is left out. All statements of a compressed transaction have one `pos`, and each counts its rows from 0."""
    file = _number(F.regexp_extract(source["file"], r"\.0*(\d{1,7})$", 1))
    place = (file * F.lit(10**11).cast("decimal(12,0)") + _number(source["pos"])).try_cast("decimal(18,0)")
    # Flink CDC gives a snapshot's rows no place in the log.
    return F.when((op == "r") & (source["file"] == ""), "0").otherwise(place.cast("string"))


def _in_mongodb(source: Column, op: Column) -> Column:
    """Debezium gives a change its server's time. `ord` counts within the seconds of another clock.

    A snapshot's row has the time at which it was read, which a change that it lacks may lie before. So it comes first.
    """
    has_place = _number(source["ord"]) > 0
    in_snapshot = F.when((op == "r") & source["ord"].isNotNull(), "1")
    return F.when(has_place, _number(source["ts_ms"]).cast("string")).otherwise(in_snapshot)


def _in_sql_server(source: Column, op: Column) -> Column:
    """A change lies before its commit. Those that are too far before it tie, and so count in the order of the log."""
    change = _lsn(source["change_lsn"])
    commit, most = F.coalesce(_lsn(source["commit_lsn"]), change), 10**_DIGITS_LEFT - 1
    within = F.when(op == "r", 0).otherwise(F.greatest(F.least(most - (commit - change), F.lit(most)), F.lit(0)))
    return F.concat(commit.cast("string"), F.lpad(within.cast("bigint").cast("string"), _DIGITS_LEFT, "0"))


def _lsn(text: Column) -> Column:
    """Reads "0000002a:00000758:0005" as one number."""
    digits = F.when(text.rlike(r"^\p{XDigit}{8}:\p{XDigit}{8}:\p{XDigit}{4}$"), F.translate(text, ":", ""))
    high, low = (F.conv(F.substring(digits, *part), 16, 10).cast("decimal(15,0)") for part in ((1, 8), (9, 12)))
    return (high * F.lit(2**48).cast("decimal(15,0)") + low).cast("decimal(25,0)")
