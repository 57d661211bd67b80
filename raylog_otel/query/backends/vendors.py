"""Which vendor `--from` names. This is asked by every command, and so imports next to nothing."""

import re

DATADOG, CLOUD_LOGGING = "datadog", "cloud-logging"

# The group is the site, as in DD_SITE.
DATADOG_HOST = re.compile(
    r"(?:[\w-]{1,63}\.){0,4}?((?:[a-z]{2}\d\.)?(?:datadoghq\.(?:com|eu)|ddog-gov\.com))"
)
_HOSTS = {
    DATADOG: DATADOG_HOST,
    CLOUD_LOGGING: re.compile(
        r"(?:logging|telemetry)\.googleapis\.com|console\.cloud\.google\.com"
    ),
}


def named_by(name: str, host: str) -> str | None:
    name = re.sub("[ _]", "-", name.lower())
    return next(
        (each for each, hosts in _HOSTS.items() if each == name or hosts.fullmatch(host)), None
    )
