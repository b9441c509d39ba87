"""Where a run's records go, apart from the credentials that it takes to get there."""

import os
import re
import sys
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import unquote

_SQLITE = "sqlite:///"
_SECRETS = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
# The user's own settings win over these. The sender does its own retrying.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


@dataclass(frozen=True)
class Store:
    """An MLflow tracking store. It is safe to print and to keep.

    Attributes:
        uri: Without user, password and query.
        directory: For a store on this machine, the folder that its relative paths start from.
    """

    uri: str
    directory: str | None = None
    workspace: str | None = None

    @classmethod
    def at(cls, uri: str | None) -> Self:
        """None is MLflow's default, in the working directory."""
        uri = uri or f"{_SQLITE}mlflow.db"
        is_local = bool(re.match(r"sqlite[:+]|file:|[./\\]|[A-Za-z]:[/\\]", uri))
        workspace = os.environ.get("MLFLOW_WORKSPACE")
        return cls(uri, os.getcwd(), workspace) if is_local else cls(_public(uri), None, workspace)

    def __str__(self) -> str:
        if self.directory and self.uri.startswith(_SQLITE):
            return _SQLITE + os.path.join(self.directory, self.uri.removeprefix(_SQLITE))
        return self.uri

    @property
    def is_gone(self) -> bool:
        """Whether it is a SQLite file that does not exist, which MLflow would make anew."""
        return self.uri.startswith(_SQLITE) and not os.path.exists(str(self).removeprefix(_SQLITE))

    def settings(self, given: str | None) -> dict[str, str]:
        """The environment in which MLflow reaches it, if the user has `given` that address."""
        settings = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
        settings["MLFLOW_TRACKING_URI"] = self.uri
        settings["MLFLOW_WORKSPACE"] = self.workspace or ""
        if given and _public(given) == self.uri and not self.directory:
            settings["MLFLOW_TRACKING_URI"] = given
        elif given:  # The credentials are another server's.
            settings |= dict.fromkeys(_SECRETS, "")
        return settings


@dataclass(frozen=True)
class Destination:
    """A store, and the place in it.

    Attributes:
        joined: The id of a run of the user's, which is theirs to end.
    """

    store: Store
    experiment_name: str | None = None
    experiment_id: str | None = None
    joined: str | None = None

    @classmethod
    def chosen(cls) -> Self:
        """What the user has set, through MLflow's functions or its variables."""
        name, number = (os.environ.get(f"MLFLOW_EXPERIMENT_{part}") for part in ("NAME", "ID"))
        return cls(Store.at(chosen_uri()), name, number, _users_run())

    def moved(self, store: Store) -> Self:
        """An experiment's number means something else in another store."""
        return self if store == self.store else replace(self, store=store, experiment_id=None)


def chosen_uri() -> str | None:
    """The tracking address that the user has set, with any credentials in it."""
    mlflow = sys.modules.get("mlflow")
    if mlflow and (mlflow.is_tracking_uri_set() or mlflow.active_run()):
        return str(mlflow.get_tracking_uri())
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def user_has_run() -> bool:
    """Whether the user has an MLflow run of their own, which a `Run` would join."""
    return _users_run() is not None


def without_secrets(message: str) -> str:
    """An error's text, which may quote addresses, without the credentials of this process."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    secrets = [os.environ.get(name, "") for name in _SECRETS[1:]]
    if user := re.search(r"://(.*)@", uri):
        password = user[1].partition(":")[2]
        secrets += [user[1], password, unquote(password)]
    for secret in filter(None, secrets):
        message = message.replace(secret, "***")
    return re.sub(r"\?\S*=\S*", "", message)


def _public(uri: str) -> str:
    """A password may hold an unescaped ? or @, and a query an @."""
    user, query = r"(?<=://).*@", r"\?\w+=.*"
    public = re.sub(user, "", re.sub(query, "", uri))
    if "@" not in uri or re.match(r"[^/]*://([\w.-]*|\[.*\])(:\d+)?(/|$)", public):
        return public
    return re.sub(query, "", re.sub(user, "", uri))


def _users_run() -> str | None:
    mlflow = sys.modules.get("mlflow")
    run = mlflow and mlflow.active_run()
    return run.info.run_id if run else os.environ.get("MLFLOW_RUN_ID") or None
