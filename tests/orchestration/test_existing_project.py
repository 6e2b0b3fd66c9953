import importlib
from datetime import timedelta

import dagster as dg


def test_an_ordinary_asset_gets_each_complete_day_of_a_table_that_streams_from_another(lake):
    project = importlib.import_module("examples.existing_project.definitions")
    defs, report = project.defs, project.daily_report
    revenue = defs.resolve_asset_graph().get(dg.AssetKey(["sales", "revenue"]))
    assert (revenue.parent_keys, revenue.owners) == ({project.orders.key}, ["team:finance"])
    assert revenue.description == "Revenue by product and hour."
    (code,) = revenue.metadata["dagster/code_references"].code_references
    with open(code.file_path) as file:  # noqa: PTH123
        assert file.readlines()[code.line_number - 1].startswith("revenue = lh.aggregate(")

    with dg.instance_for_test() as instance:

        def materialize(key, **settings):
            job = defs.resolve_implicit_global_asset_job_def()
            return job.execute_in_process(instance=instance, asset_selection=[key], **settings)

        materialize(project.orders.key)
        lake.run(project.revenue)
        days = sorted(dg.evaluate_automation_conditions(defs, instance).get_requested_partitions(report.key))
        assert days == [str(project.START + timedelta(days=n)) for n in range(3)]
        (event,) = materialize(report.key, partition_key=days[0]).get_asset_materialization_events()
        assert event.materialization.metadata["cents"].value == 100 * sum(range(1, 25))
