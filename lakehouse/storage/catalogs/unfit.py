"""Knows the catalogs on which no table can be written exactly once, and what each lacks."""

import re
from collections.abc import Mapping

from lakehouse.errors import LakehouseError


def require_fit(catalog: str, properties: Mapping[str, str]) -> None:
    """`properties` include those that a REST server has sent."""
    uri, ids = properties.get("uri", ""), " ".join(properties.get(name, "") for name in ("warehouse", "glue.id"))
    if properties.get("nessie.is-nessie-catalog") == "true":
        fault = "Nessie, which keeps one snapshot of a table, and no branches or tags of it"
    elif "/unity-catalog/" in uri:
        fault = "Unity Catalog, whose tables have no branches or tags"
    elif re.search(r"arn:aws[\w-]*:s3tables:|\bs3tablescatalog/", ids):
        fault = "S3 Tables, which forbids listing a table's files, and stops expiring its snapshots once it has a tag"
    else:
        return
    raise LakehouseError(
        f"The catalog {catalog} is {fault}. lakehouse stages each batch on a branch, and tags its progress. "
        "Nothing was changed. Use another catalog."
    )
