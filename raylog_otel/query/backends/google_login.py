"""Requests to Google with an access token, or with the default credentials of google-auth."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from raylog_otel.config import SettingError, clean
from raylog_otel.export.settings import ExportSettings, parse_header_line
from raylog_otel.query.backends.client import Client
from raylog_otel.query.backends.errors import NoCredentials, Unavailable
from raylog_otel.query.store import StoreError

_SCOPE = "https://www.googleapis.com/auth/logging.read"
_LOG_IN = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
_INSTALL = "run `pip install 'raylog-otel[cloud-logging]'`"
# Those of gcloud and of Terraform, and then google-auth's and gcloud's.
_TOKEN_VARIABLES = ("CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN")
_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
_MACHINE_NAME = Path("/sys/class/dmi/id/product_name")
_METADATA_VARIABLES = ("GCE_METADATA_HOST", "GCE_METADATA_IP", "K_SERVICE", "CLOUD_RUN_JOB")


def may_have_credentials(environ: Mapping[str, str]) -> bool:
    """Elsewhere google-auth would wait ten seconds or more for a metadata server."""
    gcloud = environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    if environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return True
    if os.path.isfile(f"{gcloud}/application_default_credentials.json"):
        return True
    if environ.get("NO_GCE_CHECK") == "true":
        return False
    with suppress(OSError):
        if _MACHINE_NAME.read_bytes().startswith(b"Google"):
            return True
    return any(map(environ.get, _METADATA_VARIABLES))


class GoogleClient(Client):
    expected = "Cloud Logging's API does"

    def __init__(self, settings: ExportSettings, project: str) -> None:
        """With no `project`, it is that of the variables or of the credentials."""
        headers = _token_header() | dict(settings.headers)
        has_token = "authorization" in headers
        self._credentials: Any
        self._credentials, usual_project = (None, "") if has_token else _default_credentials()
        self.project = project or _first_set(_PROJECT_VARIABLES)[1] or clean(usual_project or "")
        if not self.project:
            raise NoCredentials("set GOOGLE_CLOUD_PROJECT")
        self.key_fix = f"the credentials need roles/logging.viewer on the project {self.project}"
        self.key_fix += ", and an access token lasts only an hour" * has_token
        super().__init__(replace(settings, headers=headers))

    def _login(self) -> Mapping[str, str]:
        headers = dict(self._settings.headers)
        if self._credentials:
            if not self._credentials.valid:
                _refresh(self._credentials)
            self._credentials.apply(headers)
        return headers

    def _quota_wait_s(self, headers: Mapping[str, str]) -> int:
        return super()._quota_wait_s(headers) or 15  # The quota returns within a minute.


def _first_set(names: tuple[str, ...]) -> tuple[str, str]:
    values = ((name, clean(os.environ.get(name, ""))) for name in names)
    return next((each for each in values if each[1]), ("", ""))


def _token_header() -> dict[str, str]:
    name, token = _first_set(_TOKEN_VARIABLES)
    return parse_header_line(f"authorization: Bearer {token}", name) if token else {}


def _default_credentials() -> tuple[Any, str | None]:
    if not may_have_credentials(os.environ):
        raise NoCredentials(_LOG_IN)
    try:
        import google.auth
        import google.auth.exceptions
        import google.auth.transport.requests
    except ImportError:
        raise NoCredentials(f"{_INSTALL}, since google-auth is missing") from None
    try:
        credentials, project = google.auth.default(scopes=[_SCOPE])
    except (google.auth.exceptions.GoogleAuthError, OSError, ValueError, AttributeError):
        if not os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise NoCredentials(_LOG_IN) from None
        # The error is not quoted: it repeats the variable, which may hold the key itself.
        raise SettingError(
            "GOOGLE_APPLICATION_CREDENTIALS must be the path of a valid file of credentials"
        ) from None
    return credentials, project


def _refresh(credentials: Any) -> None:
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.auth.transport.requests import Request

    try:
        credentials.refresh(Request())
    except TransportError:
        raise Unavailable(
            "cannot reach Google to log in: check the network and any proxy"
        ) from None
    except GoogleAuthError as error:
        raise StoreError(f"Google refused the login ({error.args[0]}): {_LOG_IN}") from None
