import json
import os

from tests.support.command import LAKEHOUSE, lakehouse


def test_a_classic_session_works_in_an_odd_folder_and_another_time_zone_without_log_noise(tmp_path):
    project = tmp_path / "a b+é"
    lakehouse("init", str(project), cwd=tmp_path)
    env = {name: value for name, value in os.environ.items() if name != "LAKEHOUSE_HOME"} | {"TZ": "America/New_York"}
    (project / "definitions.py").write_text(
        "import lakehouse as lh\nfrom assets.features import take_rate\n"
        # As for a large table, the query's result is then written as it is.
        "import lakehouse.writing.merge\nlakehouse.writing.merge.SMALL_BYTES = 0\n"
        "copy = lh.by_key('features.copy', inputs={'rates': take_rate}, key='window_start')('SELECT * FROM rates')\n"
        "defs = lh.definitions([copy], start='2026-03-01')"
    )
    folder = project / ".lakehouse/landing/impressions"
    folder.mkdir(parents=True)
    # New York has no 02:30 on the first day. On the second, 05:30 and 06:30 UTC are both its 01:30.
    landings = {"1.jsonl": ["03-08T02:30", "11-01T05:30"], "2.jsonl": ["03-08T02:45", "11-01T06:30"]}
    for name, times in landings.items():
        shown = {"impression_id": name, "profile_id": "p", "title_id": "t"}
        lines = [json.dumps(shown | {"event_time": f"2026-{time_}:00"}) for time_ in times]
        (folder / name).write_text("\n".join([*lines, "broken", ""]), "utf-16" if name == "2.jsonl" else "utf-8")
        done = lakehouse("run", cwd=project, env=env, program=LAKEHOUSE)
        assert all(
            line.startswith(("raw.", "  ", "cleaned.", "features.", "Every")) for line in done.stderr.splitlines()
        )
    origin = "SELECT max(origin) FROM raw.impressions__quarantine"
    query = f"SELECT window_start, impressions, ({origin}) FROM features.copy ORDER BY 1"
    done = lakehouse("sql", query, "--format", "csv", cwd=project, env=env, program=LAKEHOUSE)
    expected = ["2026-03-08 02:00:00,2,2.jsonl", "2026-11-01 05:00:00,1,2.jsonl", "2026-11-01 06:00:00,1,2.jsonl"]
    assert (done.stdout.splitlines()[1:], done.stderr) == (expected, "")
    assert {path.name for path in project.iterdir()} <= {
        *(".lakehouse", ".gitignore", "README.md", "__pycache__"),
        *("assets", "resources", "sensors", "definitions.py", "workspace.yaml"),
    }
