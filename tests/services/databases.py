"""Real MySQL and MongoDB, each under Debezium's engine, which lands their changes as files."""

import json
import subprocess
from pathlib import Path

from lakehouse.cli.processes import free_port, is_listening
from lakehouse.spark.setup import jars
from tests.services.install import DATABASES, program
from tests.services.servers import QUICK_JAVA, Server
from tests.support import maven
from tests.support.command import ROOT
from tests.support.demo import eventually


class Captured(Server):
    def java(self):
        name, version = self.connector
        artifacts = (f"io.debezium:debezium-{part}:{version}" for part in ("embedded", f"connector-{name}"))
        return [
            jars.require_java(),
            *QUICK_JAVA.split(),
            "-cp",
            f"{maven.fetch(f'debezium-{name}-{version}', *artifacts)}/*",
        ]

    def capture(self, landing, name, **more):
        """Starts an engine, whose offsets and topics go by `name`."""
        properties = {"name": name, "topic.prefix": name, "offset.storage.file.filename": f"{name}.offsets"}
        properties |= {"offset.flush.interval.ms": 3000, **self.properties(name), **more}
        (self.folder / f"{name}.properties").write_text(
            "".join(f"{key}={value}\n" for key, value in properties.items())
        )
        return self.spawn(name, *self.java(), ROOT / "examples/shop/Capture.java", f"{name}.properties", landing)


class Mysql(Captured):
    connector = "mysql", "3.7.1.Final"

    def launch(self):
        self.port = free_port()
        server = [program("mysqld", DATABASES), "--no-defaults", "--user=root", f"--datadir={self.folder}/data"]
        subprocess.run([*server, "--initialize-insecure"], check=True, capture_output=True)
        options = ["--bind-address=127.0.0.1", f"--port={self.port}", "--mysqlx=OFF", "--socket=socket"]
        child = self.spawn(
            "mysql", *server, *options, "--binlog-transaction-compression=ON", "--default-time-zone=+00:00"
        )
        self.wait_until(child, lambda: is_listening(self.port))

    def execute(self, sql):
        client = [program("mysql", DATABASES), "--no-defaults", "-h127.0.0.1", f"-P{self.port}", "-uroot", "-NB"]
        done = subprocess.run(client, input=sql, text=True, capture_output=True, check=False)
        assert not done.returncode, done.stderr
        return [tuple(line.split("\t")) for line in done.stdout.splitlines()]

    def properties(self, name):
        return {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": "127.0.0.1",
            "database.port": self.port,
            "database.user": "root",
            "database.server.id": sum(name.encode()),
            "table.include.list": "shop.orders",
            "include.schema.changes": "false",
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": f"{name}.history",
        }


class Mongodb(Captured):
    connector = "mongodb", "3.6.1.Final"

    def launch(self):
        port = free_port()
        options = ["--bind_ip", "127.0.0.1", "--port", port, "--nounixsocket", "--dbpath", ".", "--replSet", "one"]
        child = self.spawn("mongodb", program("mongod", DATABASES), *options)
        self.wait_until(child, lambda: is_listening(port))
        self.uri = f"mongodb://127.0.0.1:{port}/"
        command = [*self.java(), Path(__file__).with_name("Mongo.java"), f"{self.uri}?directConnection=true"]
        self._client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.execute({"replSetInitiate": {"_id": "one", "members": [{"_id": 0, "host": f"127.0.0.1:{port}"}]}}, "admin")
        eventually(lambda: self.execute({"hello": 1}, "admin")["isWritablePrimary"])

    def __exit__(self, *_):
        if client := getattr(self, "_client", None):
            client.kill()
            client.communicate()
        super().__exit__()

    def execute(self, command, database="shop"):
        print(database, json.dumps(command), file=self._client.stdin, flush=True)
        answer = json.loads(self._client.stdout.readline())
        assert not {"error", "writeErrors"} & answer.keys(), answer
        return answer

    def properties(self, name):
        return {
            "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
            "mongodb.connection.string": f"{self.uri}?replicaSet=one",
            "collection.include.list": "shop.orders",
            "capture.mode": "change_streams_update_full_with_pre_image",
            "capture.mode.full.update.type": "post_image",
        }
