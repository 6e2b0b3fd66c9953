"""The engine: a view of the lake, families that plan and run steps, and the scheduler."""

from lakehouse.runtime import families as families  # importing a family registers it
