"""`lh.mirror`: a table that equals some files, which are all of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.column_names import BOOKKEEPING
from lakehouse.declaring.code.user_code import require_columns
from lakehouse.declaring.options import Options, common, declaring, names
from lakehouse.declaring.screening import Expect, Screened
from lakehouse.declaring.sources.ingested import Ingested, Intake, Parse, reading, require_declared
from lakehouse.declaring.table import Output, Table
from lakehouse.errors import DeclarationError
from lakehouse.readers.files.reader import Files
from lakehouse.spark.columns import col


def mirror(
    name: str,
    files: Files,
    *,
    schema: str | StructType,
    key: str | Sequence[str] | None = None,
    newest: bool = False,
    parse: Parse | None = None,
    expect: Expect | None = None,
    max_loss: float = 0.5,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Table:
    """A table with the rows that are in a folder now. An edited file replaces its rows, and a removed one takes them.

    Args:
        key: The columns that tell its rows apart. A key that occurs twice stops it.
        newest: Only the last file or subfolder by name counts, as for daily dumps. Each is applied in turn.
        max_loss: It stops rather than shrink by more than this share at once. With 1 it may be emptied.
        unchecked: Turns off the check that `parse` keeps its contract.
    """
    with declaring(name):
        if not isinstance(files, Files):
            raise DeclarationError(f'It reads {files!r}. Give a folder or a file, as lh.Files("regions").')
        fields = common(name, "mirror", options, None, unchecked) | reading(files, schema, parse, expect)
        columns = () if key is None else names(key, "key", required=True)
        if parse is None:
            require_declared(schema, columns, "key")
        if not isinstance(newest, bool):
            raise DeclarationError(f"newest is {newest!r}. Give True or False.")
        if not (isinstance(max_loss, int | float) and 0 <= max_loss <= 1):
            raise DeclarationError(f"max_loss is {max_loss!r}. Give a share from 0 to 1, such as 0.5.")
        return Mirror(**fields, event_time=None, key=columns, is_newest=newest, max_loss=max_loss)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Mirror(Ingested):
    reader: Files
    key: Sequence[str]
    is_newest: bool
    max_loss: float

    @property
    def row_key(self) -> Sequence[str]:
        return self.key

    @property
    def has_ledger(self) -> bool:
        return False

    def _check_parsed(self, schema: StructType, where: str) -> None:
        require_columns(schema, self.key, "key", where)

    def _faults(self, intake: Intake) -> list[Column]:
        return [F.when(col(name).isNull(), f"{name} is null") for name in self.key]

    def _output(self, screened: Screened, intake: Intake) -> Output:
        # A row's place in a file differs from dump to dump, and would make every row look changed.
        return Output(screened, lambda accepted: accepted.drop(*BOOKKEEPING))
