"""`--from`: opens the backend that it names, or prints a query to paste there."""

import argparse
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, parse_qs, urlsplit

from raylog_otel.cli import terminal
from raylog_otel.config import SettingError, clean
from raylog_otel.export import settings as export_settings
from raylog_otel.export.settings import ExportSettings
from raylog_otel.query.backends import vendors
from raylog_otel.query.store import Query
from raylog_otel.schema import DEFAULT_SERVICE

if TYPE_CHECKING:
    from raylog_otel.query.backends.backend import Backend

FROM_VARIABLE, HEADERS_VARIABLE = "RAYLOG_OTEL_FROM", "RAYLOG_OTEL_FROM_HEADERS"
API_VARIABLE = "RAYLOG_OTEL_FROM_API"

_API_PATH = re.compile(r"/(?:loki/api|otlp|select|insert)(?:/.*)?$|/+$")


def chosen(args: argparse.Namespace) -> str:
    """What --from or its variable names, or "" for folders."""
    has_folders = args.session_dir or args.tpu_log_dir
    if args.backend is None:
        return "" if has_folders else clean(os.environ.get(FROM_VARIABLE, ""))
    if has_folders:
        raise SettingError("give folders or --from, not both")
    if not clean(args.backend):
        raise SettingError("--from is empty: give a URL such as http://victorialogs:9428")
    return clean(args.backend)


def vendor_of(backend: str) -> str | None:
    return vendors.named_by(backend, _host(backend))


def _host(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _service() -> str:
    return clean(os.environ.get("OTEL_SERVICE_NAME", "")) or DEFAULT_SERVICE


def paste(args: argparse.Namespace, vendor: str | None, query: Query) -> None:
    from raylog_otel.query.backends import cloud_logging, datadog

    if vendor == vendors.DATADOG:
        written, where = datadog.to_paste(query, _service()), "Datadog's Log Explorer"
        where += ", and set the time range there" if query.since else ""
        where += "; it cannot search by a regular expression" if query.pattern else ""
    else:
        written, where = cloud_logging.to_paste(query), "Cloud Logging's Logs Explorer"
    terminal.notice(f"paste this into {where}")
    as_json = terminal.as_json({"backend": vendor, "query": written})
    print(as_json if args.json else terminal.plain(written))


def open_store(typed: str, vendor: str | None, args: argparse.Namespace) -> "Backend":
    from raylog_otel.query.backends import cloud_logging, datadog
    from raylog_otel.query.backends.backend import Backend, recognise
    from raylog_otel.query.backends.client import Client
    from raylog_otel.query.backends.google_login import GoogleClient

    headers: dict[str, str] = {}
    for header in args.header:
        headers |= export_settings.parse_header_line(clean(header), "--header")
    if vendor == vendors.DATADOG:
        headers = datadog.with_keys(headers, os.environ)
        settings = _vendor_settings(datadog.address(_host(typed), os.environ), headers)
        return Backend(datadog.Datadog(datadog.DatadogClient(settings), _service()), args.since)
    if vendor == vendors.CLOUD_LOGGING:
        (project, *_) = parse_qs(urlsplit(typed).query).get("project", [""])
        client = GoogleClient(_vendor_settings(cloud_logging.ADDRESS, headers), project)
        return Backend(cloud_logging.CloudLogging(client, _service()), args.since)
    return Backend(recognise(Client(_server_settings(typed, headers)), _service()), args.since)


def _server_settings(typed: str, typed_headers: dict[str, str]) -> ExportSettings:
    url = export_settings.parse_url("--from", typed)
    url = url._replace(path=_API_PATH.sub("", url.path))
    settings = _route_to(url)
    with suppress(SettingError):  # The emitter's keys go along only to the emitter's own server.
        if (sending := export_settings.load(os.environ)).url[:2] == url[:2]:
            headers = sending.current_headers()
            settings = replace(sending, url=url, proxy=settings.proxy, headers=headers)
    given = dict(settings.headers)
    if login := export_settings.basic_authorization(url):
        given["authorization"] = login
    given |= export_settings.parse_headers(
        clean(os.environ.get(HEADERS_VARIABLE, "")), HEADERS_VARIABLE
    )
    return replace(settings, headers=given | typed_headers)


def _vendor_settings(address: str, headers: dict[str, str]) -> ExportSettings:
    """Without the headers in the variables, which may hold the key of another backend."""
    address = clean(os.environ.get(API_VARIABLE, "")).rstrip("/") or address
    url = export_settings.parse_url(API_VARIABLE, address)
    if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise SettingError(f"{API_VARIABLE} must begin with https://, since keys are sent there")
    return replace(_route_to(url), headers=headers)


def _route_to(url: SplitResult) -> ExportSettings:
    settings = ExportSettings(url=url, proxy=export_settings.proxy_for(url, os.environ))
    with suppress(SettingError):  # A shell may have the variable, and not the emitter's file.
        settings = replace(settings, certificate=export_settings.private_ca(os.environ))
    return settings
