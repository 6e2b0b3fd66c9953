from tests.support.lake import Lake
from tests.support.manual import follow_flights_through_the_readme


def test_the_readmes_pipeline_stays_right_through_ten_batches_on_a_classic_session(home, tmp_path):
    follow_flights_through_the_readme(Lake(home, None), tmp_path)
