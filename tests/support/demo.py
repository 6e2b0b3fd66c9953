"""A running `lakehouse demo` or `dev`, and every process that it starts."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, Request, build_opener

import psutil

from lakehouse.cli.processes import free_port
from tests.support.command import LAKEHOUSE

HOURS = 8
"""Of history, in the fixture `traffic`."""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def eventually(condition, seconds=240, pause=1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Not true after {seconds} s"
        time.sleep(pause)
    return result


class Demo:
    def __init__(self, process, url):
        self.process, self.url = process, url

    def graphql(self, query):
        request = Request(
            f"{self.url}/graphql", json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
        )
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)["data"]

    def runs(self):
        answer = self.graphql("{ runsOrError { ... on Runs { results { runId jobName status } } } }")
        return answer["runsOrError"]["results"]

    def log(self, run):
        events = "... on EventConnection { events { ... on MessageEvent { message } } }"
        answer = self.graphql(f'{{ logsForRun(runId: "{run["runId"]}", limit: 100) {{ {events} }} }}')
        return [event["message"] for event in answer["logsForRun"]["events"]]

    def all_materialized(self):
        nodes = self.graphql("{ assetNodes { assetMaterializations(limit: 1) { timestamp } } }")["assetNodes"]
        return len(nodes) == 13 and all(node["assetMaterializations"] for node in nodes)

    def processes(self):
        """By a mark in their environment, which finds even those that have lost their parent."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("DEMO_UNDER_TEST") == self.url:
                    found.append(process)
        return found

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(60)


def materialize(page, demo, asset, partitions):
    """Clicks through the UI's dialog."""
    page.goto(f"{demo.url}/assets/{asset}?view=partitions")
    page.get_by_role("button", name=re.compile("Materialize")).first.click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("textbox").first.fill(partitions)
    page.keyboard.press("Enter")
    dialog.get_by_role("button", name=re.compile("Launch")).click()


@contextmanager
def running(cwd, *arguments, program=LAKEHOUSE, env=None):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command, env = [program, *arguments, "--port", str(port)], (env or os.environ) | {"DEMO_UNDER_TEST": url}
    with subprocess.Popen(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        demo = Demo(process, url)
        try:
            assert process.stdout.readline() == f"Dagster is at {url}\n"
            yield demo
        finally:
            for leftover in demo.processes():
                with suppress(psutil.Error):
                    leftover.kill()
