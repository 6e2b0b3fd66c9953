"""Errors that a user can act on. Each message names the thing, the cause and the way out."""

# In the reason of a quarantine row, what follows this differs from row to row.
VALUE_FOLLOWS = "; the value is "


class LakehouseError(Exception):
    """A fault in a declaration, the data or the set-up. Commands print it without a stack trace."""


class DeclarationError(LakehouseError, ValueError):
    """A table or a setting is declared wrongly. Raised when the definitions load."""


class NotCompiled(DeclarationError):
    """A dbt project has no compilation, or has been edited since."""


class Misfit(LakehouseError):
    """A declaration does not fit the columns that its inputs turn out to have."""


class SetupError(LakehouseError):
    """Spark cannot start. No table is at fault and none can move, so a run ends at once."""


class SparkLost(SetupError):
    """Spark has died, or cannot be reached for now. A new run may well succeed."""


class Discontinuity(LakehouseError):
    """A table's stored rows do not fit its declaration or inputs. It stops until all its history is made pending."""


class Redeclared(Discontinuity):
    """The declaration has changed in a way that needs a rebuild."""


class OutdatedCode(LakehouseError):
    """Newer code has taken a table over. A long-lived run ends, so that its successor can load that code."""


class UnknownOutcome(LakehouseError):
    """The catalog did not say whether it took a commit. It may yet, so nothing of the batch may be deleted."""


class LostRace(Exception):
    """Something changed while a batch ran. Nothing was published, so plan again. The message follows "because"."""

    def __init__(self, cause: str = "another writer committed first") -> None:
        super().__init__(cause)


class Stopped(BaseException):
    """Raised inside a step that the scheduler has ended. No handler of ordinary errors may go on after it."""
