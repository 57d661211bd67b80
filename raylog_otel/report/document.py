"""Joins a page's template, styles, scripts and data into one HTML file."""

import base64
import hashlib
import html
from importlib import resources
from string import Template

import orjson

# In the order in which they load. A script may use what those before it declare.
_SHARED = ("base.css", "diagnosis.css", "dom.js", "format.js", "diagnosis.js", "virtual_list.js")
_OWN = {
    "job": (
        *("changes.css", "timeline.css", "logs.css", "changes.js"),
        *("log_text.js", "log_filters.js", "logs.js", "track.js", "timeline.js", "job.js"),
    ),
    "period": (
        "period.css",
        "histogram.js",
        "overview.js",
        "groups.js",
        "job_list.js",
        "period.js",
    ),
}


def render(page: str, title: str, summary: str, data: object) -> bytes:
    """`summary` is for a viewer that runs no scripts, as the previews of trackers do not."""
    names = (*_SHARED, *_OWN[page])
    style, script = (
        "\n".join(_read(name) for name in names if name.endswith(suffix))
        for suffix in (".css", ".js")
    )
    document = Template(_read("page.html")).substitute(
        title=html.escape(title),
        summary=html.escape(summary),
        style=style,
        style_hash=_hash(style),
        body=_read(f"{page}.html"),
        # With no `<`, no text can end the element or open a comment in it.
        data=orjson.dumps(data).replace(b"<", rb"\u003c").decode(),
        script=script,
        script_hash=_hash(script),
    )
    return document.encode()


def _read(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """As the Content-Security-Policy names the one style and the one script that it allows."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
