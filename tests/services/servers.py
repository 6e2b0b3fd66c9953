"""Real servers on loopback. Each is a context manager that owns a temporary folder."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import psycopg2
from pyarrow import fs

from lakehouse.cli.processes import Child, free_port, is_listening
from lakehouse.spark.setup import jars
from lakehouse.spark.setup.settings import remote_environment
from tests.services.install import program, rest_catalog_jars
from tests.support.demo import eventually

DATABASE_PASSWORD, S3_SECRET = "pw-5c1d/e9@f:0", "s3-secret-7be04a"
# With only its first compiler, Java by default keeps 48 MB for code. Spark fills that, and may then stop.
FIRST_COMPILER = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
QUICK_JAVA = f"{FIRST_COMPILER} -XX:+UseSerialGC"


class Server:
    def __enter__(self):
        self.folder, self.children = Path(tempfile.mkdtemp(prefix="lakehouse-")), []
        try:
            self.launch()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for child in reversed(self.children):
            child.stop(0)
        shutil.rmtree(self.folder)

    def spawn(self, name, *command, **env):
        # Spark's launcher gives a Connect client other jars.
        env = {key: value for key, value in os.environ.items() if key not in remote_environment("")} | env
        self.children.append(Child(name, [*map(str, command)], self.folder / f"{name}.log", env, self.folder))
        return self.children[-1]

    def wait_until(self, child, is_ready):
        def has_started():
            assert child.process.poll() is None, child.log.read_text()
            with suppress(OSError, psycopg2.OperationalError):
                return is_ready()

        eventually(has_started, pause=0.2)


class Postgres(Server):
    def launch(self):
        self.port, self._as_user = free_port(), []
        (self.folder / "password").write_text(DATABASE_PASSWORD)
        if Path("/proc/self/uid_map").read_text().split()[2] == "1":  # a namespace whose only user is root
            self._as_user = ["unshare", "--map-user=1", "--map-group=1"]
        elif os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self._as_user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
        options = ["-D", "data", "-U", "lake", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([*self._as_user, program("initdb"), *options], cwd=self.folder, check=True, capture_output=True)
        self.start()

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-c", "fsync=off"]
        self._child = self.spawn("postgres", *self._as_user, program("postgres"), *options)
        self.wait_until(self._child, lambda: self._execute("SELECT 1"))

    def be_away(self, seconds):
        self.crash()
        time.sleep(seconds)
        self.start()

    def calm(self):
        """It has no faults between its outages."""

    def crash(self):
        """It ends every connection at once, and recovers from its log when it starts."""
        self._child.process.send_signal(signal.SIGQUIT)
        self._child.process.wait()

    def __exit__(self, *_):
        if self.children:  # killed, it would leave its shared memory behind
            self.crash()
        super().__exit__()

    def database(self, name):
        self._execute(f"CREATE DATABASE {name}")
        return self._uri(name)

    def _uri(self, name):
        return f"postgresql://lake:{quote(DATABASE_PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"

    def _execute(self, statement):
        # pytest's timeout cannot interrupt this wait.
        connection = psycopg2.connect(self._uri("postgres"), connect_timeout=60)
        connection.autocommit = True
        connection.cursor().execute(statement)
        connection.close()
        return True


class Valkey(Server):
    def launch(self):
        port = free_port()
        self.url = f"valkey://127.0.0.1:{port}"
        child = self.spawn("valkey", program("valkey-server"), "--bind", "127.0.0.1", "--port", port, "--save", "")
        self.wait_until(child, lambda: is_listening(port))


class S3(Server):
    """SeaweedFS, with one bucket named lake, which wants a key."""

    def __init__(self, catalog_port=0):
        self.catalog_port = catalog_port

    def launch(self):
        port = free_port()
        self.properties = {
            "s3.endpoint": f"http://127.0.0.1:{port}",
            "s3.region": "us-east-1",
            "s3.access-key-id": "lake",
            "s3.secret-access-key": S3_SECRET,
        }
        child = self._start(port)
        self.files = fs.S3FileSystem(
            access_key="lake",
            secret_key=S3_SECRET,
            region="us-east-1",
            endpoint_override=self.properties["s3.endpoint"],
            allow_bucket_creation=True,
        )
        self.wait_until(child, lambda: is_listening(port) and self._is_writable())

    def _start(self, port):
        user = {"name": "lake", "credentials": [{"accessKey": "lake", "secretKey": S3_SECRET}], "actions": ["Admin"]}
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))
        ports = [
            f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", f"-s3.port.iceberg={self.catalog_port}"]
        sockets = [f"-{part}.localSocket={self.folder}/{part}.sock" for part in ("filer", "s3")]
        options = ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"]
        options += [
            "-master.volumeSizeLimitMB=256",
            "-volume.max=40",
            "-volume.minFreeSpace=0",
            "-s3.config=users.json",
        ]
        return self.spawn("weed", program("weed"), "server", "-s3", *options, *ports, *sockets)

    def put(self, path, content):
        with self.files.open_output_stream(path, compression=None) as stream:
            stream.write(content)

    def contents(self, prefix):
        found = self.files.get_file_info(fs.FileSelector(prefix, recursive=True))
        return {info.path: self.files.open_input_file(info.path).read() for info in found if info.is_file}

    def _is_writable(self):
        self.files.create_dir("lake")
        self.put("lake/ready", b"x" * 4096)
        return True


class Minio(S3):
    def _start(self, port):
        env = {
            "MINIO_ROOT_USER": "lake",
            "MINIO_ROOT_PASSWORD": S3_SECRET,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        options = ["--address", f"127.0.0.1:{port}", "--certs-dir", "certs", "--quiet"]
        return self.spawn("minio", program("minio"), "server", *options, "data", **env)


class RestCatalog(Server):
    def __init__(self, s3, warehouse):
        self._s3, self._warehouse = s3, warehouse

    def launch(self):
        port = free_port()
        self.uri = f"http://127.0.0.1:{port}"
        jars.require_jars(
            needed := [jar for jar in (*jars.CORE, *jars.S3) if jar.artifact.endswith(("jdbc", "bundle"))]
        )
        path = [f"{rest_catalog_jars()}/*", f"{jars.spark_home()}/jars/*", *(str(jar.path) for jar in needed)]
        properties = self._s3.properties | {
            "type": "jdbc",
            "uri": "jdbc:sqlite:catalog.db",
            "clients": "1",
            "warehouse": self._warehouse,
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "client.region": "us-east-1",
            "s3.path-style-access": "true",
        }
        java = [jars.require_java(), *QUICK_JAVA.split(), "-cp", os.pathsep.join(path)]
        arguments = [port, *(f"{name}={value}" for name, value in properties.items())]
        child = self.spawn("rest", *java, Path(__file__).with_name("RestCatalog.java"), *arguments)
        self.wait_until(child, lambda: is_listening(port))


class Cluster(Server):
    """Spark standalone: a master and two workers of one core each. They have no copy of any project."""

    def launch(self):
        port, self._ui_port = free_port(), free_port()
        self.url = f"spark://127.0.0.1:{port}"
        master = self._daemon("master", "master.Master", "--port", port, "--webui-port", self._ui_port)
        self.wait_until(master, lambda: is_listening(port))
        self.workers = {}
        for name in ("worker1", "worker2"):
            self.start_worker(name)
        self.wait_until(master, lambda: self.state()["aliveworkers"] == 2)

    def start_worker(self, name):
        sizes = ["--cores", 1, "--memory", "2g", "--work-dir", self.folder / name, "--webui-port", free_port()]
        self.workers[name] = self._daemon(name, "worker.Worker", *sizes, self.url)

    def kill_worker(self, name):
        """With its executor, as when a machine is lost."""
        os.killpg(self.workers[name].process.pid, signal.SIGKILL)

    def state(self):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self._ui_port}/json/") as response:
            return json.load(response)

    def executors(self):
        return sum(worker["coresused"] for worker in self.state()["workers"] if worker["state"] == "ALIVE")

    def _daemon(self, name, main, *arguments):
        env = {
            "SPARK_HOME": str(jars.spark_home()),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": str(self.folder / f"{name}-scratch"),
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JAVA} -Dspark.master.rest.enabled=false",
            "PYSPARK_PYTHON": sys.executable,
            "WORKER_UNDER_TEST": name,
        }
        script = jars.spark_home() / "bin" / "spark-class"
        return self.spawn(name, script, f"org.apache.spark.deploy.{main}", "--host", "127.0.0.1", *arguments, **env)
