"""Each catalog that the conformance test runs on, with its storage. Run this with a name to start one and keep it."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import boto3
import yaml

from lakehouse.cli.processes import free_port, is_listening
from lakehouse.spark.setup import jars
from tests.services.gate import Gate
from tests.services.servers import QUICK_JAVA, S3, S3_SECRET, Minio, Postgres, RestCatalog, Server


class Running(NamedTuple):
    properties: dict
    storage: S3
    variables: Mapping = {}
    folder: str = "lake/tables"


class Glue(Server):
    def launch(self):
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}"
        child = self.spawn("glue", sys.executable, "-P", Path(__file__).with_name("glue.py"), port)
        self.wait_until(child, lambda: is_listening(port))


class Metastore(Server):
    def launch(self):
        port, self.warehouse = free_port(), self.folder / "warehouse"
        self.uri = f"thrift://127.0.0.1:{port}"
        java = [jars.require_java(), *QUICK_JAVA.split(), "-cp", f"{jars.spark_home()}/jars/*"]
        child = self.spawn("hive", *java, Path(__file__).with_name("Metastore.java"), port, f"file://{self.warehouse}")
        self.wait_until(child, lambda: is_listening(port))


@contextmanager
def rest():
    with S3() as storage, RestCatalog(storage, "s3://lake/tables") as catalog:
        yield Running(storage.properties | {"uri": catalog.uri}, storage)


@contextmanager
def seaweedfs():
    """Its REST catalog shares no code with Iceberg's in Java, and wants each request signed."""
    with S3(catalog_port=free_port()) as storage:
        keys = {"aws_access_key_id": "lake", "aws_secret_access_key": S3_SECRET, "region_name": "us-east-1"}
        client = boto3.client("s3tables", endpoint_url=storage.properties["s3.endpoint"], **keys)
        client.create_table_bucket(name="warehouse")
        properties = {
            "uri": f"http://127.0.0.1:{storage.catalog_port}",
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "s3",
            "rest.signing-region": "us-east-1",
            "client.access-key-id": "lake",
            "client.secret-access-key": S3_SECRET,
        }
        yield Running(storage.properties | properties, storage, folder="warehouse")


@contextmanager
def login():
    with Minio() as storage, RestCatalog(storage, "s3://lake/tables") as catalog, Gate(catalog, storage) as gate:
        for namespace in ("raw", "clean", "features"):
            gate.direct().create_namespace(namespace)
        yield Running(yaml.safe_load(gate.yaml())["catalog"]["lake"], storage)


@contextmanager
def postgres():
    with Minio() as storage, Postgres() as server:
        catalog = {"uri": server.database("catalog"), "warehouse": "s3://lake/tables"}
        yield Running(storage.properties | catalog, storage)


@contextmanager
def glue():
    with Minio() as storage, Glue() as server:
        properties = {"type": "glue", "warehouse": "s3://lake/tables", "glue.region": "us-east-1"}
        properties |= {"glue.endpoint": server.endpoint, "s3.endpoint": storage.properties["s3.endpoint"]}
        keys = {"AWS_ACCESS_KEY_ID": "lake", "AWS_SECRET_ACCESS_KEY": S3_SECRET}
        yield Running(properties | {"s3.region": "us-east-1"}, storage, keys)


@contextmanager
def hive():
    with Metastore() as server:
        yield Running({"uri": server.uri}, server.warehouse)


CATALOGS = {start.__name__: start for start in (rest, seaweedfs, login, postgres, glue, hive)}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in CATALOGS:
        sys.exit(f"Name one of: {', '.join(CATALOGS)}")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with CATALOGS[sys.argv[1]]() as running, suppress(KeyboardInterrupt):
        print("# Save this as .pyiceberg.yaml. Ctrl-C stops the servers, and deletes what they hold.")
        print(*(f"# export {name}={value}\n" for name, value in running.variables.items()), sep="", end="")
        print(yaml.safe_dump({"catalog": {"lake": running.properties}}), flush=True)
        signal.pause()
