"""Things that go wrong with a running `lakehouse dev`. Each gives False if there is nothing for it to hit just now."""

import os
import shutil
import subprocess
import time
from contextlib import suppress

import psutil

from tests.support.command import LAKEHOUSE


class Faults:
    def __init__(self, dev, catalog, project, home, rng):
        self._dev, self._catalog, self._project, self._home, self._rng = dev, catalog, project, home, rng
        self.commands = []

    def kill_run(self):
        commands = [command.pid for command in self.commands if command.poll() is None]
        return self._kill([*self._with("multiprocessing.spawn"), *map(psutil.Process, commands)])

    def kill_spark(self):
        return self._kill(self._with("SparkConnectServer"))

    def kill_daemon(self):
        return self._kill(self._with("dagster._daemon"))

    def catalog_outage(self):
        self._catalog.be_away(self._rng.uniform(1, 6))
        return True

    def full_disk(self):
        """Of the warehouse, Dagster's storage and the logs. Whatever they free meanwhile is taken too."""
        until = time.monotonic() + self._rng.uniform(2, 6)
        with (filler := self._home / "filler").open("wb", buffering=0) as file:
            while time.monotonic() < until or shutil.disk_usage(self._home).free:
                try:
                    file.write(bytes(2**20))
                except OSError:
                    time.sleep(0.01)
        filler.unlink()
        return True

    def duplicate_run(self):
        if self._rng.random() < 0.5:
            return self.start("run")
        with suppress(OSError, TypeError):  # Dagster may be down
            job = (
                '{repositoryLocationName: "lakehouse", repositoryName: "__repository__", jobName: "lakehouse_advance"}'
            )
            launch = f"mutation {{ launchRun(executionParams: {{selector: {job}}}) {{ __typename }} }}"
            if sum(run["status"] == "STARTED" for run in self._dev.runs()) == 1:
                return self._dev.graphql(launch)["launchRun"]["__typename"] == "LaunchRunSuccess"
        return False

    def delete_dagster_storage(self):
        if not self._with("dagster._daemon"):
            return False
        shutil.rmtree(self._home / "dagster", ignore_errors=True)
        return True

    def start(self, *arguments):
        """A command on the warm Spark, unless the last of its kind is still at work."""
        if any(command.poll() is None and command.args[1] == arguments[0] for command in self.commands):
            return False
        if not self._with("SparkConnectServer"):
            return False
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = os.environ | {"DEMO_UNDER_TEST": self._dev.url}
        self.commands.append(subprocess.Popen([LAKEHOUSE, *arguments], cwd=self._project, env=env, **quiet))
        return True

    def _with(self, text):
        found = []
        for process in self._dev.processes():
            with suppress(psutil.Error):
                found += [process] * (text in " ".join(process.cmdline()))
        return found

    def _kill(self, processes):
        with suppress(psutil.Error, IndexError):
            self._rng.choice(processes).kill()
            return True
        return False
