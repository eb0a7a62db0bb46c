"""Runs SQL in a real, local Spark that has Delta Lake, Iceberg and Avro."""

import subprocess
from pathlib import Path

from tests.conftest import unavailable
from tests.jars import fetch_jars, missing_tools

HERE = Path(__file__).parent
SETTINGS = {
    "master": "local[2]",
    "driver.host": "127.0.0.1",
    "driver.bindAddress": "127.0.0.1",
    "ui.enabled": "false",
    "sql.session.timeZone": "UTC",
    "sql.shuffle.partitions": "1",
    "sql.codegen.wholeStage": "false",
    "databricks.delta.snapshotPartitions": "1",
    "sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "sql.catalog.iceberg": "org.apache.iceberg.spark.SparkCatalog",
    "sql.catalog.iceberg.type": "hadoop",
}
OPENED = ["java.lang", "java.lang.invoke", "java.nio", "java.util", "sun.nio.ch", "sun.util.calendar"]


def run_sql(folder, statements):
    """Runs the statements. The table `t` of Spark's own catalog is `folder/t`, and so is `iceberg.t`."""
    if missing := missing_tools():
        unavailable(f"Spark needs Java 17 and Maven; not found: {', '.join(missing)}")
    settings = SETTINGS | dict.fromkeys(["sql.warehouse.dir", "sql.catalog.iceberg.warehouse"], folder)
    command = [
        *("java", "-XX:TieredStopAtLevel=1", "-Xmx2g", "-cp", fetch_jars(HERE / "pom.xml") / "*"),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED),
        *(f"-Dspark.{name}={value}" for name, value in settings.items()),
        HERE / "RunSql.java",
    ]
    done = subprocess.run(command, input=statements, cwd=folder, capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stderr[-20_000:]
