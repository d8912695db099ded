"""outboxd's configuration as Python data."""

from typing import Any

from .postgres import Database

Config = dict[str, Any]


def database_entry(database: Database, **settings: Any) -> Config:
    return {"name": database.name, "conninfo": database.conninfo(), **settings}


def config_for(bootstrap: str, *databases: Database, **settings: Any) -> Config:
    """The smallest configuration, with `settings` added to each database."""
    return {"kafka": {"brokers": bootstrap},
            "databases": [database_entry(database, **settings) for database in databases]}


def _value(value: Any, indent: str) -> str:
    if isinstance(value, dict):
        return f"{{\n{render(value, indent + '  ')}{indent}}}"
    if isinstance(value, (list, tuple)):
        items = ", ".join(_value(item, indent) for item in value)
        return f"( {items} )" if any(isinstance(item, dict) for item in value) else f"[ {items} ]"
    if isinstance(value, (bool, int, float)):
        return str(value).lower()
    return '"{}"'.format(str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))


def render(config: Config, indent: str = "") -> str:
    """In libconfig's syntax. A setting that is None is left out."""
    return "".join(f"{indent}{name} = {_value(value, indent)};\n"
                   for name, value in config.items() if value is not None)
