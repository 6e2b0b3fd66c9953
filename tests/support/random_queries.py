"""Seeded random queries, and random changes to the tables that they read.

Every query is valid for any rows. Values come from small ranges, so that rows meet and collide. Where rows may tie, the
text has two forms: one `as_written` by a user, and one `spelled_out` with the order that the docs promise.
"""

import re
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from itertools import count
from random import Random

from tests.support.lake import at

SCHEMA = "id bigint, k int, g string, x int, d decimal(9,2), f double, t timestamp"
COLUMNS = {"id": "int", "k": "int", "g": "text", "x": "int", "d": "decimal", "f": "float", "t": "time"}
CHANGING, APPENDED = ("a", "b", "c", "z"), ("e", "p")
_TWO_FORMS = re.compile("«([^«»]*)¦([^«»]*)»")
NOW, _CLOCK = "<now>", "current_timestamp"


def as_written(sql):
    return _TWO_FORMS.sub(r"\1", sql)


def spelled_out(sql):
    return _TWO_FORMS.sub(r"\2", sql)


def at_time(sql, now):
    """The text that Spark runs for the expected rows."""
    return spelled_out(sql).replace(NOW, f"TIMESTAMP '{now.isoformat()}'")


def two_forms(written, spelled):
    return f"«{written}¦{spelled}»"


def _ties_by(columns):
    """More entries for an ORDER BY, which only the spelled-out form has. As text, -0.0 comes before 0.0."""
    signs = [f"string({name})" for name, type_ in columns.items() if type_ == "float"]
    return two_forms("", "".join(f", {key}" for key in (*columns, *signs)))


class Tables:
    """a, c and z have a key, and z is often empty. b has no key, and has copies. e and p are events, some late."""

    def __init__(self, random: Random):
        self.rows = {name: [] for name in (*CHANGING, *APPENDED)}
        self._random, self._ids, self._hour = random, count(1), 0

    @property
    def now(self):
        return at(self._hour, minutes=5)

    def change(self, first=False):
        """Returns, for each table that changed, the rows that came and the ids or rows that went."""
        random, found = self._random, {}
        self._hour += random.choice([1, 3])
        for name, rows in self.rows.items():
            if not first and random.random() < 0.25:
                continue
            share = 0 if name in APPENDED else random.choice([0, 0.15, 0.3, 1] if name == "z" else [0, 0.15, 0.3])
            ids = {row["id"] for row in rows if random.random() < share}
            came = [self._row(id) for id in sorted(ids) if share < 1 and random.random() < 0.6]
            most = {"z": 0 if first or share == 1 else 2, "c": 6 if first else 1}.get(name, 14 if first else 4)
            came += [self._row(next(self._ids)) for _ in range(random.randint(most // 2, most))]
            if name in ("b", "e") and came:
                came += random.choices(came + [row for row in rows if row["id"] not in ids], k=2)
            self.rows[name] = [row for row in rows if row["id"] not in ids] + came
            found[name] = came, ids
        return found

    def _row(self, id):
        random = self._random

        def maybe(value):
            return None if random.random() < 0.15 else value

        return {
            "id": id,
            "k": maybe(random.randrange(7)),
            "g": maybe(random.choice("uvw")),
            "x": maybe(random.randint(-3, 6)),
            "d": maybe(Decimal(random.randint(-300, 900)) / 100),
            "f": maybe(random.choice([0.0, -0.0]) if random.random() < 0.3 else random.randint(-8, 24) / 4),
            "t": at(self._hour) - timedelta(minutes=10 * random.randrange(24)),
        }


@dataclass
class Relation:
    sql: str
    columns: dict


class Queries:
    def __init__(self, random: Random):
        self._random, self._numbers, self._ctes = random, count(), []
        self.views = {}
        """The texts of the views that the queries drawn so far may read, each after those that it reads."""

    def one(self):
        return self._timed() if self._chance(0.25) else self._whole(self._query, self._pick(1, 1, 2, 2, 3))

    def _whole(self, draw, depth):
        self._ctes = []
        query = draw(depth).sql
        return f"WITH {', '.join(self._ctes)} {query}" if self._ctes else query

    def _pick(self, *options):
        return self._random.choice(options)

    def _chance(self, share):
        return self._random.random() < share

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _query(self, depth):
        windows = (self._windowed, self._tied, self._tied)
        return self._pick(*[self._plain] * 5, *[self._grouped] * 5, *windows, self._set, self._reshaped)(depth)

    # FROM and WHERE

    def _table(self, depth):
        alias = self._name("s")
        if depth <= 1 or self._chance(0.45):
            return Relation(f"{self._pick('a', 'a', 'a', 'b', 'b', 'c', 'c', 'z', 'e')} {alias}", COLUMNS), alias
        if self._chance(0.15):
            outer, self._ctes = self._ctes, []
            inner, name = self._query(depth - 1), self._name("view")
            self.views[name] = f"WITH {', '.join(self._ctes)} {inner.sql}" if self._ctes else inner.sql
            self._ctes = outer
            return Relation(f"{name} {alias}", inner.columns), alias
        inner = self._query(depth - 1)
        if self._chance(0.3):
            self._ctes.append(f"{(name := self._name('w'))} AS ({inner.sql})")
            return Relation(f"{name} {alias}", inner.columns), alias
        return Relation(f"({inner.sql}) {alias}", inner.columns), alias

    def _core(self, depth, may_join=True):
        table, alias = self._table(depth)
        sql, columns, tests = table.sql, _qualified(alias, table.columns), []
        for number in range(self._pick(0, 0, 1, 1, 1, 2) * may_join):
            table, alias = self._table(depth - 1 if number else depth)
            theirs = _qualified(alias, table.columns)
            how = self._pick("", "", "", "LEFT", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI", ",")
            if not number and table.columns is COLUMNS and len(columns) == 7 and "(" not in sql and self._chance(0.2):
                key, how = self._pick("k", "g"), how.strip(",")
                sql += f" {how} JOIN {table.sql} USING ({key})"
                columns = {name: type_ for name, type_ in columns.items() if not name.endswith(f".{key}")}
                theirs = {name: type_ for name, type_ in theirs.items() if not name.endswith(f".{key}")}
                columns |= {key: COLUMNS[key]} | ({} if "SEMI" in how or "ANTI" in how else theirs)
                if key in sql.split(" USING")[0]:
                    break
                return self._filtered(sql, columns, tests, depth)
            if self._chance(0.12):
                table, theirs = self._bracketed(table, theirs)
            on = self._meeting(columns, theirs)
            if self._chance(0.25):
                on += f" AND {self._test(self._pick(columns, theirs, columns | theirs))}"
            if how == ",":
                sql, tests = f"{sql}, {table.sql}", [*tests, on]
            else:
                sql += f" {how} JOIN {table.sql} ON {on}"
            columns |= {} if "SEMI" in how or "ANTI" in how else theirs
        if self._chance(0.06):
            name = self._name("v")
            sql += f" LATERAL VIEW explode(array({self._value(columns, 'int')}, 1)) {name} AS {name}_n"
            columns |= {f"{name}_n": "int"}
        return self._filtered(sql, columns, tests, depth)

    def _bracketed(self, table, columns):
        other, alias = self._table(1)
        theirs, how = _qualified(alias, other.columns), self._pick("", "", "LEFT", "RIGHT", "FULL")
        return Relation(
            f"({table.sql} {how} JOIN {other.sql} ON {self._meeting(columns, theirs)})", {}
        ), columns | theirs

    def _filtered(self, sql, columns, tests, depth):
        tests += [self._test(columns)] * self._chance(0.4)
        tests += [self._subquery_test(columns, depth)] if self._chance(0.25) else []
        tests += [self._moving_test(columns, depth)] if self._chance(0.2) else []
        return Relation(f"FROM {sql}" + f" WHERE {' AND '.join(tests)}" * bool(tests), columns)

    def _meeting(self, ours, theirs):
        type_ = self._pick("int", "int", "int", "text", "decimal")
        if not (_of(ours, type_) and _of(theirs, type_)):
            type_ = "int"
        one, other = (
            self._column(side, type_) if self._chance(0.85) else self._value(side, type_) for side in (ours, theirs)
        )
        test = f"{one} {self._pick(*'=' * 12, '<=>', '<=>', '<')} {other}"
        return f"{test} AND {self._meeting(ours, theirs)}" if self._chance(0.12) else test

    def _subquery_test(self, outer, depth):
        table, alias = self._table(depth - 1)
        inner, no = _qualified(alias, table.columns), self._pick("", "NOT ")
        where = f"WHERE {self._meeting(outer, inner)}"
        is_unequal = " < " in where and self._chance(0.5)
        where = where if is_unequal else where.replace(" < ", " = ")
        if any(name in where for name in outer if "." not in name) or not any(name in where for name in inner):
            where = ""
        also = f" AND {self._test(inner)}" if where and self._chance(0.4) else ""
        value, column = self._column(outer, "int"), self._column(inner, "int")
        test = self._pick(
            f"{no}EXISTS (SELECT 1 FROM {table.sql} {where}{also})",
            f"{no}EXISTS (SELECT * FROM {table.sql} {where}{also})",
            f"{value} {no}IN (SELECT {column} FROM {table.sql})",
            f"{value} {no}IN (SELECT {column} FROM {table.sql} WHERE {self._test(inner)})",
            f"{value} <= (SELECT {self._pick('max', 'sum', 'count')}({column}) FROM {table.sql} {where}{also})",
        )
        return f"({test} OR {self._test(outer)})" if "NOT IN" not in test and self._chance(0.15) else test

    def _moving_test(self, columns, depth):
        """A comparison with the clock, or with a value of some other rows."""
        if _of(columns, "time") and self._chance(0.6):
            return self._clock_test(self._column(columns, "time"))
        value = self._column(columns, "int")
        return self._pick(
            f"{value} {self._pick('<', '>=', '=', '<>')} {self._scalar(depth)}",
            f"{value} BETWEEN {self._scalar(1)} - 2 AND {self._scalar(1)}",
            f"({value} > {self._scalar(depth)} OR {self._test(columns)})",
        )

    def _clock_test(self, time):
        now, back = two_forms("now()", NOW), f"INTERVAL {self._pick(30, 90, 200, 400)} MINUTES"
        return self._pick(
            *[f"{time} > {now} - {back}", f"{now} - {back} >= {time}"] * 2,
            f"{time} BETWEEN {now} - {back} AND {now} - INTERVAL 20 MINUTES",
            f"hour({time}) % 2 = hour({now}) % 2",
            f"date({time}) = {two_forms('current_date', f'date({NOW})')}",
        )

    def _scalar(self, depth):
        table, alias = self._table(depth - 1)
        value = self._column(_qualified(alias, table.columns), "int")
        return f"(SELECT {self._pick('max', 'min', 'avg', 'count')}({value}) FROM {table.sql})"

    # Expressions

    def _column(self, columns, type_):
        names = _of(columns, type_)
        names += [name for name in names if name.endswith(".k")] * 3
        return (
            self._random.choice(names)
            if names
            else {"text": "'u'", "decimal": "1.50", "float": "0.5D"}.get(type_, "2 + 0")
        )

    def _value(self, columns, type_):
        one, other = self._column(columns, type_), self._column(columns, type_)
        if type_ == "text":
            return self._pick(one, one, f"coalesce({one}, 'none')", f"upper({one})", f"{one} || {other}")
        case = f"CASE WHEN {self._test(columns)} THEN {one} ELSE 0 END"
        return self._pick(
            one, one, one, f"({one} + {other})", f"({one}) * 2", f"coalesce({one}, {other})", f"({one}) % 3", case
        )

    def _test(self, columns):
        number, text = self._column(columns, "int"), self._column(columns, "text")
        if _of(columns, "time") and self._chance(0.04):
            return self._clock_test(self._column(columns, "time"))
        return self._pick(
            f"{number} > {self._pick(0, 1, 2)}",
            f"{number} IS {self._pick('', 'NOT ', 'NOT ')}NULL",
            f"{text} <> 'v'",
            f"({text} IN ('u', 'v') OR {number} < 3)",
            f"{number} BETWEEN 1 AND 30",
        )

    def _list(self, pairs):
        """Every relation has a whole number, so that it can be joined."""
        named = {self._name("c"): pair for pair in pairs}
        return ", ".join(f"{sql} AS {name}" for name, (sql, _) in named.items()), {
            n: type_ for n, (_, type_) in named.items()
        }

    def _values(self, columns, most):
        types = ["int", *self._random.choices(["int", "text", "decimal", "float"], k=self._random.randrange(most))]
        return [(self._value(columns, type_), type_) for type_ in types]

    def _aggregate(self, columns):
        type_ = self._pick("int", "int", "decimal", "decimal", "float")
        value, whole = self._value(columns, type_), self._value(columns, "int")
        return self._pick(
            *[("count(*)", "int"), (f"sum({value})", type_)] * 3,
            (f"count({value})", "int"),
            (f"min({value})", type_),
            (f"max({value})", type_),
            (f"avg({value})", "decimal" if type_ == "decimal" else "mean"),
            (f"count(DISTINCT {whole})", "int"),
            (f"sum({value}) FILTER (WHERE {self._test(columns)})", type_),
            (f"count_if({self._test(columns)})", "int"),
            (f"sum({whole}) - count(*)", "int"),
            self._pick((f"median({whole})", "mean"), (f"size(collect_set({whole}))", "int")),
            (self._pick(f"stddev({value})", f"var_pop({value})", f"covar_samp({value}, {whole})"), "mean"),
        )

    def _tied_aggregate(self, columns):
        value, rank = self._column(columns, "int"), self._column(columns, "int")
        written, spelled, type_ = self._pick(
            (f"first({value})", f"if(count({value}) < count(*), NULL, min({value}))", "int"),
            (f"any_value({value}, true)", f"min({value})", "int"),
            (f"last({value})", f"max({value})", "int"),
            (f"max_by({value}, {rank})", f"(max(struct({rank} r, {value} v)) FILTER (WHERE {rank} > -9999)).v", "int"),
            (f"array_join(collect_list({value}), '')", f"array_join(array_sort(collect_list({value})), '')", "text"),
        )
        return two_forms(written, spelled), type_

    # Selects

    def _plain(self, depth):
        core = self._core(depth)
        pairs = self._values(core.columns, 4)
        if self._chance(0.1) and any("." in name for name in _of(core.columns, "int")):
            alias, outer = self._name("s"), self._pick(*(name for name in _of(core.columns, "int") if "." in name))
            pairs.append(
                (f"(SELECT {self._pick('max', 'count')}({alias}.x) FROM c {alias} WHERE {alias}.k = {outer})", "int")
            )
        if self._chance(0.15):
            value = self._column(core.columns, "int")
            whole = self._pick(f"int({self._scalar(1)})", f"{self._pick('sum', 'max')}({value}) OVER ()")
            pairs.append((f"{value} - {self._pick(whole, whole, f'hour({two_forms(_CLOCK, NOW)})')}", "int"))
        listed, columns = self._list(pairs)
        if self._chance(0.2):
            return self._limited(f"SELECT DISTINCT {listed} {core.sql}", columns)
        return self._limited(f"SELECT {listed} {core.sql}", columns, 0.2, self._column(core.columns, "int"))

    def _limited(self, sql, columns, share=0.1, unselected=""):
        if "mean" in columns.values() or not self._chance(share):
            return Relation(sql, columns)
        names = self._random.sample(list(columns), self._random.randint(1, max(1, len(columns) - 1)))
        order = ", ".join(f"{name} {self._pick('', 'DESC', 'NULLS LAST')}" for name in names)
        order = f"{unselected} DESC, {order}" if "." in unselected and self._chance(0.3) else order
        offset = f" OFFSET {self._pick(1, 2)}" if self._chance(0.2) and share < 1 else ""
        return Relation(f"{sql} ORDER BY {order}{_ties_by(columns)} LIMIT {self._pick(1, 3, 5)}{offset}", columns)

    def _grouped(self, depth):
        core = self._core(depth)
        types = self._random.choices(["int", "int", "text", "decimal"], k=self._pick(0, 1, 1, 1, 2, 2))
        keys = {self._pick(self._column, self._column, self._value)(core.columns, type_): type_ for type_ in types}
        keys = {key: type_ for key, type_ in keys.items() if any(name in key for name in core.columns)}
        shown = list(keys.items())[self._chance(0.12) :]
        pairs = [*shown, *(self._aggregate(core.columns) for _ in range(self._pick(1, 2, 2, 3)))]
        pairs += [self._tied_aggregate(core.columns)] if self._chance(0.2) else []
        pairs += [("count(*)", "int")] * all(type_ != "int" for _, type_ in pairs)
        pairs += [("rank() OVER (ORDER BY count(*))", "int")] * self._chance(0.05)
        listed, columns = self._list(pairs)
        written = ", ".join(keys)
        forms = [written] * 4
        if all(key in core.columns for key in keys):
            forms += [
                f"ROLLUP({written})",
                f"CUBE({written})",
                f"GROUPING SETS (({written}), ({next(iter(keys), '')}))",
            ]
        if len(shown) == len(keys) and "OVER" not in listed:
            forms += ["ALL", ", ".join(map(str, range(1, len(keys) + 1))), ", ".join(list(columns)[: len(keys)])]
        late = self._pick("1", "1", f"{self._scalar(1)} / 3", f"hour({two_forms(_CLOCK, NOW)}) % 3")
        having = f" HAVING {self._pick(f'count(*) > {late}', 'count(*) < 3')}" * self._chance(0.25)
        return self._limited(
            f"SELECT {listed} {core.sql}{f' GROUP BY {self._pick(*forms)}' * bool(keys)}{having}", columns
        )

    def _windowed(self, depth):
        core = self._core(depth, may_join=self._chance(0.4))
        key, value = self._column(core.columns, self._pick("int", "text")), self._column(core.columns, "int")
        partition, text = f"PARTITION BY {key}" * self._chance(0.8), self._column(core.columns, "text")
        # Rows that tie are equal in all that is selected, so how ties are broken changes nothing.
        ordered = f"OVER ({partition} ORDER BY {value} {self._pick('', 'DESC')}, {text}, {key})"
        call = self._pick(
            *(
                f"{name} {ordered}"
                for name in ("row_number()", "row_number()", "rank()", f"lag({value})", f"sum({value})")
            ),
            f"count(*) OVER ({partition})",
        )
        listed, columns = self._list(
            [(key, core.columns.get(key, "other")), (value, "int"), (text, "text"), (call, "int")]
        )
        sql = f"SELECT {listed} {core.sql}"
        return Relation(f"SELECT * FROM ({sql}) WHERE {list(columns)[-1]} <= 2" if self._chance(0.5) else sql, columns)

    def _tied(self, depth):
        """Window functions under which rows tie that differ in what is selected."""
        table, _ = self._table(depth)
        key, order = self._pick(*_of(table.columns, "int")), self._pick(*table.columns)
        key = "k" if "k" in table.columns else key
        used = {name: type_ for name, type_ in table.columns.items() if name in (key, order) or self._chance(0.7)}
        value = self._pick(*_of(used, "int"))
        if "mean" in used.values():  # The order of such a value may depend on how it was rounded.
            return self._plain(depth)
        over = f"PARTITION BY {key} ORDER BY {order} {self._pick('', 'DESC')}{_ties_by(used)}"
        call = self._pick(
            *(f"{name} OVER ({over})" for name in ("row_number()", "row_number()", "ntile(2)", f"lag({value})")),
            f"sum({value}) OVER ({over} ROWS 1 PRECEDING)",
            f"first({value}) OVER ({over})",
        )
        listed, columns = self._list([*used.items(), (call, "int")])
        sql = f"SELECT {listed} FROM {table.sql}"
        return Relation(f"SELECT * FROM ({sql}) WHERE {list(columns)[-1]} = 1" if self._chance(0.5) else sql, columns)

    def _set(self, depth):
        types, branches = ["int", *self._random.choices(["int", "text"], k=self._pick(0, 1))], []
        for _ in range(self._pick(2, 2, 2, 3)):
            core = self._core(depth, may_join=self._chance(0.2))
            listed, columns = self._list([(self._value(core.columns, type_), type_) for type_ in types])
            branches.append(Relation(f"SELECT {listed} {core.sql}", columns))
        operators = ("UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL")
        rest = "".join(f" {self._pick(*operators)} {branch.sql}" for branch in branches[1:])
        return self._limited(branches[0].sql + rest, branches[0].columns)

    def _reshaped(self, depth):
        core = self._core(depth, may_join=self._chance(0.3))
        pairs = [(self._value(core.columns, type_), type_) for type_ in ("int", "text", "int", "int")]
        listed, columns = self._list(pairs)
        key, name, one, other = columns
        rows, new = f"SELECT * FROM (SELECT {listed} {core.sql})", [self._name("c") for _ in range(2)]
        if self._chance(0.3):
            unpivot = f"UNPIVOT {self._pick('', 'INCLUDE NULLS')} ({new[0]} FOR {new[1]} IN ({one}, {other}))"
            return Relation(f"{rows} {unpivot}", {key: "int", name: "text", new[1]: "text", new[0]: "int"})
        total = self._pick(f"sum({one} + {other})", f"count({one} + {other})", f"max({one}) - min({other})")
        pivot = f"PIVOT ({total} FOR {name} IN ('u' AS {new[0]}, 'v' AS {new[1]}))"
        return Relation(f"{rows} {pivot}", {key: "int", new[0]: "int", new[1]: "int"})

    # Queries over events that keep an event time

    def _timed(self):
        sql = self._events()
        for _ in range(self._pick(0, 1, 1, 1, 2)):
            sql = self._pick(self._near, self._summed, self._summed, self._framed, self._tied_events)(sql)
        return sql

    def _events(self):
        """Every relation of events has the columns t, k and x."""
        one = f"SELECT t, k, x FROM {self._pick(*APPENDED)} WHERE {self._test(COLUMNS)}"
        other = f"SELECT t, k, {self._value(COLUMNS, 'int')} AS x FROM p"
        return self._pick(one, one, other, f"{one} {self._pick('UNION ALL', 'UNION', 'EXCEPT')} {other}")

    def _near(self, sql):
        before, after = (f"INTERVAL {self._pick('0 MINUTES', '30 MINUTES', '1 HOUR', '2 HOURS')}" for _ in range(2))
        on = "l.k = r.k AND " + self._pick(
            f"r.t BETWEEN l.t - {before} AND l.t + {after}", f"r.t >= l.t AND l.t > r.t - {after}", "r.t = l.t"
        )
        return self._pick(
            f"SELECT l.t, l.k, r.x FROM ({sql}) l {self._pick('', 'LEFT')} JOIN p r ON {on}",
            f"SELECT r.t, l.k, l.x FROM ({sql}) l JOIN e r ON {on}",
            f"SELECT t, k, x FROM ({sql}) l WHERE {self._pick('', 'NOT')} EXISTS (SELECT 1 FROM p r WHERE {on})",
            f"SELECT l.t, l.k, min(r.x) AS x FROM ({sql}) l LEFT JOIN p r ON {on} GROUP BY l.t, l.k",
            f"SELECT t, k, int(EXISTS (SELECT 1 FROM p r WHERE {on})) AS x FROM ({sql}) l",
        )

    def _summed(self, sql):
        total = self._pick(
            "count(*)", "sum(x)", "max(x)", "count(DISTINCT x)", "int(avg(x))", two_forms("last(x)", "max(x)")
        )
        having = " HAVING count(*) < 2" * self._chance(0.2)
        window = self._pick("'1 hour'", "'2 hours'", "'90 minutes', '30 minutes'", "'1 hour', '1 hour', '10 minutes'")
        time, group = self._pick(
            (f"date_trunc('{self._pick('hour', 'HOUR', 'day')}', t)", "1"),
            (f"window.{self._pick('start', 'start', 'end')}", f"window(t, {window})"),
            ("session_window.start", "session_window(t, '30 minutes')"),
        )
        return f"SELECT {time} AS t, k, {total} AS x FROM ({sql}) GROUP BY {group}, k{having}"

    def _framed(self, sql):
        over = self._pick(
            "PARTITION BY k ORDER BY t RANGE BETWEEN INTERVAL 1 HOUR PRECEDING AND CURRENT ROW",
            "ORDER BY t RANGE BETWEEN INTERVAL 20 MINUTES PRECEDING AND INTERVAL 40 MINUTES FOLLOWING",
            "PARTITION BY date_trunc('hour', t)",
            "PARTITION BY t, k ORDER BY x",
            "PARTITION BY k ORDER BY t",
        )
        return f"SELECT t, k, sum(x) OVER ({over}) AS x FROM ({sql})"

    def _tied_events(self, sql):
        partition = self._pick("t", "date_trunc('hour', t)")
        over = f"PARTITION BY {partition} ORDER BY k IS NULL{_ties_by({'t': 'time', 'k': 'int', 'x': 'int'})}"
        return self._pick(
            f"SELECT t, k, lag(x) OVER ({over}) AS x FROM ({sql})",
            f"SELECT t, k, x FROM (SELECT *, row_number() OVER ({over}) AS n FROM ({sql})) WHERE n = 1",
        )


def _qualified(alias, columns):
    return {f"{alias}.{name}": type_ for name, type_ in columns.items()}


def _of(columns, type_):
    return [name for name, own in columns.items() if own == type_]
