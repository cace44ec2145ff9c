"""Putting the data, the styles and the scripts into one page that can load nothing else."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import Any

from lash_drivers.view._story import tell
from lash_py import Divergence, Recording, replay
from lash_py.jsonio import dumps_text

_STYLES = "theme", "layout", "timeline", "panels"
# They share one scope, and each may use what those before it define.
_SCRIPTS = (
    "text",
    "json",
    "session",
    "axis",
    "paint",
    "timeline",
    "tokens",
    "request",
    "calls",
    "cards",
    "conversation",
    "event",
    "state",
    "search",
    "controls",
)


def render_page(
    recording: Recording, *, title: str | None = None, divergence: Divergence | None = None
) -> str:
    """Give the HTML of a page that steps through `recording`. Save it as UTF-8.

    The page is one file that loads nothing else. It holds the whole conversation, with its
    instructions, arguments and results. Its size grows in step with the recording.

    - `title`: the page's title. By default it is the session's id.
    - `divergence`: the place to mark and to open at. By default it is the first at which the
      recording does not replay on this version of the machine, if there is one.
    """
    return assemble(tell(recording, title, divergence or replay(recording).divergence, torn=False))


def assemble(story: dict[str, Any]) -> str:
    """Give the page that shows `story`."""
    style = "\n".join(asset(__package__, f"{name}.css") for name in _STYLES)
    script = strict_script(asset(__package__, f"{name}.js") for name in _SCRIPTS)
    policy = policy_for(script, style, "img-src data:")
    # With no "<" in it, nothing that was recorded can end its element or open a comment.
    data = dumps_text(story).replace("<", "\\u003c")
    page = Template(asset(__package__, "page.html"))
    return page.substitute(policy=policy, style=style, script=script, data=data)


def asset(package: str, name: str) -> str:
    return (files(package) / "assets" / name).read_text(encoding="utf-8")


def strict_script(sources: Iterable[str]) -> str:
    return "\n".join(['"use strict";', *sources])


def policy_for(script: str, style: str, allowed: str) -> str:
    """Give the policy of a page that may use only its own script and style, and `allowed`."""
    return (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; {allowed}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
