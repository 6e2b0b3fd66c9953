import json
import subprocess
import sys

import pytest

from tests.services.chaos import SHARES
from tests.support.command import ROOT


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("catalog", ["postgres", pytest.param("login", marks=pytest.mark.long)])
def test_the_tables_equal_a_batch_result_after_one_fault_of_each_kind(catalog):
    command = [sys.executable, "-m", "tests.services.chaos", "--catalog", catalog, "--faults", str(len(SHARES))]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    assert json.loads(done.stdout.splitlines()[-1])["faults"] == dict.fromkeys(SHARES, 1)
