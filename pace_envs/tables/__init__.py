"""Tables as people and programs save them. This imports pandas, so import it only where a table is read."""

from pace_envs.tables.reading import read_table
from pace_envs.tables.table import Table

__all__ = ["Table", "read_table"]
