"""Has dbt itself parse and compile a project, and answers what its macros ask."""
