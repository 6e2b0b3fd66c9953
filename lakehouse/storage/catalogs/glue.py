"""PyIceberg's Glue catalog, made fit for tables whose properties come and go, and for notes from several writers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyiceberg.catalog import PropertiesUpdateSummary
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.exceptions import NoSuchNamespaceError
from pyiceberg.typedef import EMPTY_DICT, Identifier, Properties
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_random_exponential

from lakehouse.errors import LakehouseError
from lakehouse.storage.history.state import CLAIM_PREFIX

_LOCK = "lakehouse_lock"
_SECONDS_LOCKED = 60


class TidyGlueCatalog(GlueCatalog):
    def update_namespace_properties(
        self, namespace: str | Identifier, removals: set[str] | None = None, updates: Properties = EMPTY_DICT
    ) -> PropertiesUpdateSummary:
        """It takes a lock, since all the properties are read and written back."""
        with self._locked(self.identifier_to_database(namespace, NoSuchNamespaceError)):
            return super().update_namespace_properties(namespace, removals, updates)

    def _update_glue_table(self, database_name: str, table_name: str, table_input: Any, version_id: str) -> None:
        """Claims are read from the table's metadata, so Glue needs none."""
        kept = {name: text for name, text in table_input["Parameters"].items() if not name.startswith(CLAIM_PREFIX)}
        super()._update_glue_table(database_name, table_name, {**table_input, "Parameters": kept}, version_id)

    @contextmanager
    def _locked(self, database: str) -> Iterator[None]:
        """Glue has neither locks nor versions of a database. But only one writer can create a table of some name."""
        patiently = Retrying(
            retry=retry_if_result(lambda is_taken: not is_taken),
            wait=wait_random_exponential(0.05, max=2),
            stop=stop_after_delay(2 * _SECONDS_LOCKED),
            retry_error_callback=lambda _: False,
        )
        if not patiently(self._take_lock, database):
            raise LakehouseError(f"{database} is locked in Glue. If no run is under way, delete its table {_LOCK}.")
        try:
            yield
        finally:
            with suppress(self.glue.exceptions.EntityNotFoundException):
                self.glue.delete_table(DatabaseName=database, Name=_LOCK)

    def _take_lock(self, database: str) -> bool:
        errors = self.glue.exceptions
        lock: Any = {"Name": _LOCK, "Parameters": {"until": f"{time.time() + _SECONDS_LOCKED:.0f}"}}
        with suppress(errors.AlreadyExistsException, errors.ConcurrentModificationException):
            self.glue.create_table(DatabaseName=database, TableInput=lock)
            return True
        with suppress(errors.EntityNotFoundException, errors.ConcurrentModificationException):
            held = self.glue.get_table(DatabaseName=database, Name=_LOCK)["Table"]
            if float(held["Parameters"]["until"]) < time.time():  # Its holder has died.
                self.glue.update_table(DatabaseName=database, TableInput=lock, VersionId=held["VersionId"])
                return True
        return False
