"""Which input holds a table's watermark back."""

from lakehouse.declaring.table import Table
from lakehouse.planning.times import EARLIEST
from lakehouse.runtime.view import View


def held_by(view: View, table: Table) -> list[str]:
    """Returns the chain of inputs that hold the watermark back, from the table's slowest input to a source."""
    chain: list[str] = []
    while table.event_time and (progress := view.progress(table)):
        watermarks = {name: position.watermark or EARLIEST for name, position in progress.inputs.items()}
        awaited = (read for read, reach in table.inputs.values() if reach.is_awaited)
        if not (inputs := [read for read in awaited if read.event_time and read.name in watermarks]):
            break
        _, index = min((watermarks[read.name], index) for index, read in enumerate(inputs))
        chain.append((table := inputs[index]).name)
    return chain
