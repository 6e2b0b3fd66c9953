import subprocess
import sys
from pathlib import Path

PROGRAM = """
from pyspark.sql import SparkSession
from lakehouse.spark.setup.settings import REQUIRED, local_settings
from tests.support.contract_cases import misjudged

spark = SparkSession.builder.master("local[1]").config(map=local_settings(jars=()) | REQUIRED).getOrCreate()
print(misjudged(spark))
"""


def test_the_check_of_contracts_gives_the_same_verdicts_on_a_classic_session(monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=root, capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "[]", done.stderr[-2000:]
