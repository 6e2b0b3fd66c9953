"""PyIceberg's Glue catalog, without the copy that it keeps in Glue of each property that a table has ever had."""

from typing import Any

from pyiceberg.catalog.glue import GlueCatalog

from lakehouse.storage.state import CLAIM_PREFIX


class TidyGlueCatalog(GlueCatalog):
    def _update_glue_table(self, database_name: str, table_name: str, table_input: Any, version_id: str) -> None:
        """Claims are read from the table's metadata, so Glue needs none."""
        kept = {name: text for name, text in table_input["Parameters"].items() if not name.startswith(CLAIM_PREFIX)}
        super()._update_glue_table(database_name, table_name, {**table_input, "Parameters": kept}, version_id)
