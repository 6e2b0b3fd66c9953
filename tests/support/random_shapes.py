"""Random queries of the shapes that every run must have. Each is the texts of some tables, the reader last."""

from tests.support.random_queries import APPENDED, Queries, Relation


class Shapes(Queries):
    def all(self):
        """A way to draw each shape. Those whose names start with "timed" have partitions."""
        return {
            "tied windows": lambda: self._alone(self._whole(self._tied, 1)),
            "tied windows in a join": lambda: self._alone(self._whole(self._tied_and_joined, 1)),
            "tied aggregate": lambda: self._alone(self._whole(self._tied_group, 1)),
            "tied limit": lambda: self._alone(self._top()),
            "zeros": lambda: self._alone(f"SELECT id, {self._signed()} AS f FROM {self._pick('a', 'b')}"),
            "chain": lambda: self._alone(self._chain()),
            "diamond": self._diamond,
            "timed ties": lambda: self._alone(self._tied_events(self._events())),
            "timed zeros": lambda: self._alone(self._timed_zeros()),
            "timed chain": lambda: self._alone(self._timed_chain()),
            "timed diamond": self._timed_diamond,
        }

    def united(self, table, width):
        """Two tables, each with some of the same values in an order of its own, and a reader that goes by position."""
        values = ["id AS c0", "k AS c1", "x AS c2", "k + x AS c3"][:width]
        halves = {
            f"{side}_{table}": f"SELECT t, {', '.join(self._random.sample(values, width))} FROM {table}"
            for side in ("left", "right")
        }
        return halves | {f"both_{table}": " UNION ALL ".join(f"SELECT * FROM {name}" for name in halves)}

    def _alone(self, sql):
        return {self._name("shape"): sql}

    def _tied_and_joined(self, depth):
        tied = self._tied(depth)
        key = next(name for name, type_ in tied.columns.items() if type_ == "int")
        return Relation(f"SELECT s.*, c.g FROM ({tied.sql}) s {self._pick('', 'LEFT')} JOIN c ON s.{key} = c.k", {})

    def _tied_group(self, depth):
        core = self._core(depth, may_join=False)
        key = self._column(core.columns, "text")
        return Relation(f"SELECT {key} AS g, {self._tied_aggregate(core.columns)[0]} AS v {core.sql} GROUP BY 1", {})

    def _top(self):
        columns = {"g": "text", "f": "float", "x": "int"}
        return self._limited(f"SELECT g, f, x FROM {self._pick(*APPENDED)}", columns, share=1).sql

    def _signed(self):
        return self._pick("f", "-f", "f * x")

    def _timed_zeros(self):
        return f"SELECT t, {self._signed()} AS f, rank() OVER (PARTITION BY t, id ORDER BY k) AS n FROM e"

    def _chain(self):
        """Six CTEs with the columns k and x, each of which reads the one before."""
        steps = ["w0 AS (SELECT k, x FROM a)"]
        for number in range(5):
            step = self._pick(
                *[f"SELECT w.k, coalesce(r.x, w.x) AS x FROM w{number} w LEFT JOIN c r ON w.x = r.id"] * 2,
                f"SELECT k, x FROM w{number} w WHERE NOT EXISTS (SELECT 1 FROM z WHERE z.k = w.x)",
                f"SELECT k, x + 1 AS x FROM w{number} WHERE {self._test({'k': 'int', 'x': 'int'})}",
                f"SELECT k, rank() OVER (PARTITION BY k ORDER BY x) AS x FROM w{number}",
            )
            steps.append(f"w{number + 1} AS ({step})")
        return f"WITH {', '.join(steps)} SELECT * FROM w5"

    def _timed_chain(self):
        sql = self._events()
        for _ in range(5):
            sql = self._pick(
                f"SELECT l.t, l.k, coalesce(r.x, l.x) AS x FROM ({sql}) l LEFT JOIN p r ON l.k = r.k AND l.t = r.t",
                f"SELECT t, k, sum(x) OVER (PARTITION BY t, k) AS x FROM ({sql})",
                f"SELECT DISTINCT t, k, x % 3 AS x FROM ({sql})",
            )
        return sql

    def _diamond(self):
        table, one, other = self._pick("a", "b"), self._name("side"), self._name("side")
        how = self._pick("", "LEFT", "FULL")
        return {
            one: f"SELECT id, k, x FROM {table} WHERE {self._test({'x': 'int', 'g': 'text'})}",
            other: f"SELECT k, {self._pick('sum(x)', 'count(*)', 'avg(d)')} AS total FROM {table} GROUP BY k",
            self._name("shape"): f"SELECT id, x, total FROM {one} {how} JOIN {other} USING (k)",
        }

    def _timed_diamond(self):
        table, one, other = self._pick(*APPENDED), self._name("side"), self._name("side")
        on = f"l.k = r.k AND r.t BETWEEN l.t AND l.t + INTERVAL {self._pick(0, 30, 90)} MINUTES"
        return {
            one: f"SELECT t, k, x FROM {table} WHERE {self._test({'x': 'int', 'g': 'text'})}",
            other: f"SELECT t, k, id FROM {table}",
            self._name("shape"): f"SELECT l.t, l.x, r.id FROM {one} l JOIN {other} r ON {on}",
        }
