"""Lets an ordinary asset wait until the partitions that it reads are complete."""

import dagster as dg

from lakehouse.orchestration.describe import KIND, TABLE_NAME
from lakehouse.orchestration.resources import Lake
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.watermarks import complete


def when_complete(lake: Lake | None = None) -> dg.AutomationCondition[dg.AssetKey]:
    """Materializes a partition once it is complete in the lakehouse tables among the asset's `deps`.

    Complete means that the watermark has passed it and nothing in it is pending. It runs again after a
    repair or a backfill. It reads the lake, so its sensor needs `use_user_code_server=True`.
    """
    condition = dg.AutomationCondition
    handled = condition.newly_requested() | condition.newly_updated()
    is_due = (condition.newly_missing() | condition.any_deps_updated()).since(handled)
    return (is_due & ~condition.in_progress() & _DepsComplete(lake or Lake())).with_label("when complete")


class _DepsComplete(dg.AutomationCondition[dg.AssetKey]):
    def __init__(self, lake: Lake) -> None:
        self._lake = lake

    @property
    def name(self) -> str:
        return "lakehouse_deps_complete"

    def evaluate(self, context: dg.AutomationContext[dg.AssetKey]) -> dg.AutomationResult[dg.AssetKey]:
        ready = context.candidate_subset
        for key in context.asset_graph.get(context.key).parent_keys:
            parent = context.asset_graph.get(key)
            partitions = parent.partitions_def
            if ready.is_empty or KIND not in parent.metadata:
                continue
            if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
                read, done = ready.compute_parent_subset(key), self._complete(parent.metadata[TABLE_NAME])
                keys = read.expensively_compute_partition_keys()
                unfinished = {k for k in keys if Ranges.between(*partitions.time_window_for_partition_key(k)) - done}
                waiting = read.compute_intersection_with_partition_keys(unfinished).compute_child_subset(context.key)
                ready = ready.compute_difference(waiting)
                if isinstance(own := context.partitions_def, dg.TimeWindowPartitionsDefinition):
                    # A day's later hours are not among the parent's partitions until they have begun.
                    end, keys = done.end if done else None, ready.expensively_compute_partition_keys()
                    passed = {k for k in keys if end and own.time_window_for_partition_key(k).end <= end}
                    ready = ready.compute_intersection_with_partition_keys(passed)
        return dg.AutomationResult(context, ready)

    def _complete(self, table: str) -> Ranges:
        with self._lake.process_config_and_initialize_cm() as lake:
            state = lake._store().load(table)
        return complete(state.progress) if state and state.head else NOTHING
