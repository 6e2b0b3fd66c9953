from tests.support.command import ROOT, lakehouse
from tests.support.lake import at


def test_the_pipeline_in_the_readme_runs(lake, tmp_path):
    (tmp_path / "definitions.py").write_text((ROOT / "README.md").read_text().split("```python")[1].split("```")[0])
    lake.land("shown", [{"id": who, "profile_id": who, "title_id": "t", "at": at(0)} for who in ("a", "b", "test")])
    lake.land("plays", [{"id": "1", "profile_id": "a", "title_id": "t", "at": at(1)}])
    lakehouse("run", "--assume-complete", cwd=tmp_path)
    assert lake.rows("features.take_rate", "impressions", "plays", "take_rate") == {(2, 1, 0.5): 1}
