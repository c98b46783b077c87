"""Where MLflow's records lie in a folder. This imports no MLflow, so every process can use it."""

from pathlib import Path

EXPERIMENT = "biols"
DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"


def database_uri(path: Path) -> str:
    from sqlalchemy import URL  # whether "%" and "?" in a path are escaped depends on its version

    return URL.create("sqlite", database=str(path)).render_as_string()
