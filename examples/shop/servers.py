"""Starts PostgreSQL and Debezium's engine on this machine. Both listen or connect on loopback only."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psycopg2

from lakehouse.spark.setup import jars

DEBEZIUM = "3.7.1.Final"


class Shop:
    """A new database in a temporary folder, whose changes land in `landing`. Use it in a `with`."""

    def __init__(self, landing: Path) -> None:
        self._landing, self._password = landing, secrets.token_hex()
        self._folder = Path(tempfile.mkdtemp(prefix="lakehouse-shop-"))
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.uri = f"postgresql://shop:{self._password}@127.0.0.1:{self._port}/postgres"

    def __enter__(self) -> "Shop":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_debezium()
        if postgres := self._processes.get("postgres"):
            postgres.send_signal(3)  # its immediate shutdown
            postgres.wait()
        shutil.rmtree(self._folder)

    def start_postgres(self) -> Any:
        """Returns a connection."""
        programs, as_user = _postgres_programs(), []
        (self._folder / "password").write_text(self._password)
        if os.geteuid() == 0:  # PostgreSQL will not run as root.
            try:
                shutil.chown(self._folder, "nobody")
                as_user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
            except OSError:  # This is a container whose only user is root.
                as_user = ["unshare", "--map-user=1", "--map-group=1"]
        options = ["-D", "data", "-U", "shop", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([*as_user, programs / "initdb", *options], cwd=self._folder, check=True, stdout=subprocess.PIPE)
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", "", "-c", "wal_level=logical"]
        self._start("postgres", [*as_user, str(programs / "postgres"), *options])
        while True:
            self.require_running()
            with suppress(psycopg2.OperationalError):
                return psycopg2.connect(self.uri)
            time.sleep(0.2)

    def start_debezium(self) -> None:
        properties = {
            "name": "shop",
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "topic.prefix": "shop",
            "table.include.list": "public.orders,public.customers",
            "skipped.operations": "none",  # By default, a truncate is left out of the log.
            "database.hostname": "127.0.0.1",
            "database.port": self._port,
            "database.dbname": "postgres",
            "database.user": "shop",
            "database.password": self._password,
            "offset.storage.file.filename": "offsets",
            "offset.flush.interval.ms": 5000,
        }
        (self._folder / "debezium.properties").write_text(
            "".join(f"{name}={value}\n" for name, value in properties.items())
        )
        java = [jars.require_java(), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{_debezium_jars()}/*"]
        self._start(
            "debezium",
            [*java, str(Path(__file__).with_name("Capture.java")), "debezium.properties", str(self._landing)],
        )

    def kill_debezium(self) -> None:
        if debezium := self._processes.pop("debezium", None):
            debezium.kill()
            debezium.wait()

    def forget_offsets(self) -> None:
        """Makes Debezium take another snapshot when it starts, as it must after its slot is lost."""
        (self._folder / "offsets").unlink(missing_ok=True)

    def require_running(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise SystemExit(f"{name} has stopped:\n{(self._folder / f'{name}.log').read_text()[-3000:]}")

    def _start(self, name: str, command: list[str]) -> None:
        with (self._folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                command, cwd=self._folder, stdout=log, stderr=log, start_new_session=True
            )


def _postgres_programs() -> Path:
    """The folder of an installed PostgreSQL's programs, or else of one that micromamba fetches from conda-forge."""
    if installed := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None):
        return Path(installed).resolve().parent
    prefix = Path(tempfile.gettempdir(), f"lakehouse-shop-postgres-{os.geteuid()}")
    if not (prefix / "installed").exists():
        if not shutil.which("micromamba"):
            raise SystemExit("Install PostgreSQL, or micromamba, which then fetches it.")
        shutil.rmtree(prefix, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "postgresql=18"], check=True)
        (prefix / "installed").touch()
    if prefix.stat().st_uid != os.geteuid():
        raise SystemExit(f"{prefix} belongs to another user.")
    return prefix / "bin"


def _debezium_jars() -> Path:
    folder = jars.folder() / f"debezium-{DEBEZIUM}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            artifacts = [f"io.debezium:debezium-{name}:{DEBEZIUM}" for name in ("embedded", "connector-postgres")]
            if fault := jars.resolve(artifacts, Path(scratch, "jars"), transitive=True):
                raise SystemExit(f"Could not download Debezium: {fault}.")
            Path(scratch, "jars").rename(folder)
    return folder
