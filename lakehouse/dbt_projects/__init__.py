"""Runs a dbt project. Only `compiling` needs dbt: it writes a file, from which the tables are declared."""
