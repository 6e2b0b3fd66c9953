"""Small dbt projects, compiled in the test's own process."""

import lakehouse as lh
from lakehouse.cli.dbt import recompile
from lakehouse.dbt_projects.project import LOADED, discovering


def write(folder, files):
    """A name without a folder is a model's."""
    for name, text in {"dbt_project.yml": "name: shop\nprofile: theirs\n", **files}.items():
        path = folder / (name if "." in name else f"models/{name}.sql")
        if name in files or not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return folder


def compiled(lake, folder, **settings):
    """The compilation's nodes by their names in dbt, and the models."""
    with discovering():
        lh.dbt(folder, **settings)
    compilation = recompile(list(LOADED)[-1], lake.context).compilation
    models = lh.dbt(folder, **settings)
    LOADED.clear()
    return {node.dbt_name: node for node in compilation.nodes}, models


def run(lake, models):
    tables = lake.context.tables = lh.Pipeline(models, start="2026-01-01").tables
    return lake.run(*tables)
