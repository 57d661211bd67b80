"""`raylog-otel run`: the emitter, whether the hook or a person starts it."""

import argparse
import logging
import os
import re
import sys
from contextlib import closing, suppress
from dataclasses import replace

from raylog_otel import config
from raylog_otel.config import OPTIONS, SettingError, Settings
from raylog_otel.emitter.lifecycle import ERASE_LINE, by_hand
from raylog_otel.emitter.lifecycle.hooked import HookLifecycle
from raylog_otel.emitter.loop import Emitter, Waker
from raylog_otel.emitter.shipping import shipper
from raylog_otel.export import settings as export_settings
from raylog_otel.export.settings import ExportSettings
from raylog_otel.launch.link import PREFIX, REFUSED, WARNING, Launch
from raylog_otel.node import processes, sessions, state
from raylog_otel.rules import failure_table

log = logging.getLogger(__name__)

_EPILOG = """\
Each flag has a variable: --state-dir is RAYLOG_OTEL_STATE_DIR. Where and how to send is
set by OTEL_EXPORTER_OTLP_ENDPOINT and the other standard variables.

examples:
  raylog-otel run                                    follow each Ray session on this machine
  raylog-otel run --once --session-dir ./dead-node   ship a folder copied from a node
  raylog-otel run --once --session-dir dump.tar.gz   ship all nodes of a `ray cluster-dump`
  OTEL_LOGS_EXPORTER=console raylog-otel run --once  print the latest session as JSON lines

exit codes: 0 done, 1 with --once if anything was not acknowledged, 2 a wrong setting or
another emitter in the way"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    for option in OPTIONS:
        if option.metavar:
            parser.add_argument(
                option.flag, action="append", metavar=option.metavar, help=option.help
            )
        elif getattr(Settings(), option.name):
            parser.add_argument(
                option.flag, action=argparse.BooleanOptionalAction, help=option.help
            )
        else:
            parser.add_argument(option.flag, action="store_const", const=True, help=option.help)


def run(args: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise SettingError("the emitter runs only on Linux")
    _log_to_stderr()
    launch = Launch.take(os.environ)
    typed = {
        option.name: value if isinstance(value, list) else [str(value)]
        for option in OPTIONS
        if (value := getattr(args, option.name)) is not None
    }
    try:
        settings, export = config.load(os.environ, typed), export_settings.load(os.environ)
        for warning in export.warnings:  # The hook has already printed them.
            log.log(logging.INFO if launch else logging.WARNING, "%s", warning)
        if export.exporter == "none":
            return _stay_off(settings)
        settings = _with_usable_rules(settings, is_hooked=bool(launch))
        processes.be_nice()
        shipper.share_heap_among_threads()
        if settings.once and not launch:
            return _run_once(settings, export, typed.get("session_dir", []))
        with closing(Emitter(settings, export)) as emitter:
            emitter.waker.catch_signals()
            return HookLifecycle(emitter, launch).run() if launch else _run_by_hand(emitter)
    except SettingError as error:
        if not launch:
            raise
        log.warning("%s", error)  # The supervisor passes warnings on to `ray start`.
        return REFUSED


def _with_usable_rules(settings: Settings, *, is_hooked: bool) -> Settings:
    """Under the hook nobody is there to mend the file, and the logs matter more than its rules."""
    try:
        failure_table(settings.rules)
    except SettingError as error:
        if not is_hooked:
            raise
        log.warning("logs are shipped with only the built-in failure rules: %s", error)
        return replace(settings, rules=None)
    return settings


def _stay_off(settings: Settings) -> int:
    log.info("OTEL_LOGS_EXPORTER is none, so nothing is shipped")
    waker = Waker()
    waker.catch_signals()
    # Kubernetes would restart a sidecar that exits, and hold up its pod.
    while not (settings.once or waker.stopping):
        waker.sleep(60)
    return 0


def _run_once(settings: Settings, export: ExportSettings, typed_paths: list[str]) -> int:
    # Imported here, so that a node's emitter is spared their memory.
    from raylog_otel.emitter.lifecycle import once
    from raylog_otel.staging.sessions import refuse_flags_of_one_node, staged

    paths = [config.load({}, {"session_dir": [path]}).session_dir for path in typed_paths]
    if paths[1:]:
        refuse_flags_of_one_node(settings, "--session-dir is given several times")
    given = [replace(settings, session_dir=path) for path in paths] or [settings]
    with staged(given) as found, closing(Emitter(settings, export)) as emitter:
        emitter.waker.catch_signals()
        _lock_state_folder(settings)
        return once.ship(emitter, found)


def _run_by_hand(emitter: Emitter) -> int:
    settings = emitter.settings
    _lock_state_folder(settings)
    if root := sessions.named_root(settings.session_dir or sessions.temp_root()):
        return by_hand.follow_sessions(emitter, root)
    return by_hand.follow_folder(emitter, sessions.locate(settings))


def _lock_state_folder(settings: Settings) -> None:
    if settings.state_dir:
        with suppress(OSError):
            state.make_private(settings.state_dir)
        if not state.FolderLock(settings.state_dir).take():
            raise SettingError(
                f"another emitter is using {settings.state_dir}: stop it, or change --state-dir"
            )


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        prefix = WARNING if record.levelno >= logging.WARNING else PREFIX
        # A message may quote a file name or a backend's reply.
        text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", record.message)
        return (ERASE_LINE if sys.stderr.isatty() else "") + prefix + text


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    ours = logging.getLogger("raylog_otel")
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)
    # The SDK says what is wrong with OTEL_RESOURCE_ATTRIBUTES. Other libraries may quote a URL.
    logging.getLogger("opentelemetry.sdk.resources").addHandler(handler)
    logging.getLogger().addHandler(logging.NullHandler())
