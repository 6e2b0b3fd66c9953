"""The names of lakehouse's own columns, and how to write any name in SQL."""

# A source stores these columns beside the declared ones.
RESCUED = "_rescued"
SOURCE_FILE = "_source_file"
SEQUENCE = "_sequence"
KAFKA = "_kafka"
DEBEZIUM = "_debezium"
BOOKKEEPING = (RESCUED, SOURCE_FILE, SEQUENCE, KAFKA, DEBEZIUM)

# A `by_row` table over changing rows stores the key of the row that each came from.
ROW_KEY = "_row_key"
ADDED_COLUMNS = (*BOOKKEEPING, ROW_KEY)

# Each of a table's changes says in this column whether the row came or went.
CHANGE, INSERT, DELETE = "_change", "insert", "delete"

# A source with an envelope stores these.
DELETED, LOG_POSITION, CHANGED_AT = "_deleted", "_position", "_changed_at"
# Spark refuses to read a column that is spelled like Iceberg's own `_deleted`. This one answers to that name too.
STORED_DELETED = "_DELETED"

# Each version of an `lh.history` has these.
VALID_FROM, VALID_TO = "valid_from", "valid_to"

# This prefixes the name of a source's column while its values are converted to a new type.
FORMER = "_former_"

# Rows carry these columns on their way to a table or its quarantine. They are never stored in the table.
REASON = "_reason"
RECORD = "_record"
ORIGIN = "_origin"
FORM = "_form"
RETRY = "_retry"

# Side tables of summaries are partitioned by this column.
PERIOD = "_period"

# A row of a change has this column, which is 1 if it came and -1 if it went.
SIGN = "_lakehouse_sign"


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
