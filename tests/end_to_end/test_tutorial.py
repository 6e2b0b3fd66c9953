import re
import subprocess
from pathlib import Path

from tests.support.command import LAKEHOUSE, ROOT, lakehouse


def test_following_the_tutorial_gives_what_it_shows(spark, tmp_path, monkeypatch):
    monkeypatch.delenv("LAKEHOUSE_HOME")
    script = [f'PATH="{Path(LAKEHOUSE).parent}:$PATH"']
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        if language == "python":
            script.append(f"cat > {text.splitlines()[0].removeprefix('# ')} <<'FILE'\n{text}FILE")
        elif language == "sh":
            script.append(text)
        else:
            shown = text
    done = subprocess.run(["bash", "-ec", "\n".join(script)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 passed" in done.stdout
    assert "features.audience (lh.query): time" in done.stdout
    assert done.stdout.endswith(shown)

    folder = tmp_path / "my-project/.lakehouse/landing/impressions"
    header = (folder / "first.csv").read_text().splitlines()[0]
    (folder / "second.csv").write_text(f"{header}\n3,p,t,tv,2026-12-01T11:10:00\n4,q,t,tv,2026-12-01T11:20:00\n")
    lakehouse("run", cwd=tmp_path / "my-project")
    query = "SELECT profiles FROM features.audience ORDER BY hour"
    done = lakehouse("sql", query, "--format", "csv", cwd=tmp_path / "my-project")
    assert done.stdout.split() == ["profiles", "1", "2"]
