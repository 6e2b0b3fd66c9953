"""Java's names are those in Iceberg's AwsClientProperties, AzureProperties and GCPProperties."""

import sys

import pytest

import lakehouse as lh
from lakehouse.spark.setup.catalog import catalog_settings
from lakehouse.storage.catalogs.rest import PatientRestCatalog
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.catalogs.unfit import require_fit

AZURE = {"uri": "sqlite:///x", "warehouse": "abfss://lake@acme.dfs.core.windows.net/tables"}
SHARED_KEY = {"adls.auth.shared-key.account.name": "acme", "adls.auth.shared-key.account.key": "a2V5=="}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"type": "glue", "glue.region": "eu-west-1"}, {"type": "glue", "client.region": "eu-west-1"}),
        (
            {"type": "glue", "client.region": "eu-west-1", "s3.region": "us-east-1"},
            {"client.region": "eu-west-1", "s3.cross-region-access-enabled": "true"},
        ),
        (AZURE | {"adls.account-name": "acme", "adls.account-key": "a2V5=="}, SHARED_KEY),
        (AZURE | {"adls.connection-string": "DefaultEndpointsProtocol=https;AccountKey=a2V5=="}, SHARED_KEY),
        (AZURE | {"adls.sas-token": "sv=1&sig=x"}, {"adls.sas-token.acme.dfs.core.windows.net": "sv=1&sig=x"}),
        (
            {"uri": "sqlite:///x", "warehouse": "gs://lake", "gcs.project-id": "acme", "gcs.requester-pays": "True"},
            {"gcs.user-project": "acme", "io-impl": "org.apache.iceberg.io.ResolvingFileIO"},
        ),
    ],
)
def test_spark_gets_the_properties_under_the_names_that_java_reads(given, expected):
    settings = catalog_settings("lake", given)
    assert {name: settings.get(f"spark.sql.catalog.lake.{name}") for name in expected} == expected


def test_a_login_that_only_pyiceberg_would_use_is_named(caplog, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    catalog_settings("lake", {"type": "glue", "glue.access-key-id": "AKIA1"})
    assert "AWS_ACCESS_KEY_ID" in caplog.text
    assert "AKIA1" not in caplog.text


@pytest.mark.parametrize(
    ("properties", "lacking"),
    [
        ({"uri": "https://acme.example/api/2.1/unity-catalog/iceberg-rest"}, "Unity Catalog, .* no branches"),
        ({"warehouse": "arn:aws:s3tables:us-east-1:111122223333:bucket/lake"}, "S3 Tables, which forbids listing"),
        ({"type": "glue", "glue.id": "111122223333:s3tablescatalog/lake"}, "S3 Tables"),
    ],
)
def test_a_catalog_that_cannot_work_is_known_by_its_address(properties, lacking):
    with pytest.raises(lh.LakehouseError, match=lacking):
        require_fit("lake", properties)


def test_nothing_is_created_in_a_catalog_that_says_it_is_nessie():
    store = Store("lake", lh.Lake(properties={"nessie.is-nessie-catalog": "true"}).catalog_properties())
    with pytest.raises(lh.LakehouseError, match=r"Nessie, .* no branches or tags"):
        store.create("raw.events", None)
    assert store.catalog.list_namespaces() == []


def test_a_catalog_that_asks_for_fsspec_gets_the_name_of_the_extra(monkeypatch):
    monkeypatch.setattr(PatientRestCatalog, "_fetch_config", lambda self: None)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    catalog = PatientRestCatalog("lake", uri="http://127.0.0.1:1")
    with pytest.raises(lh.LakehouseError, match=r"\[fsspec\]"):
        catalog._load_file_io({"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}, "s3://lake/table")
