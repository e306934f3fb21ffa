"""Loads the scripts in broker/lua/. A line `-- needs: a, b` prepends lib/a.lua and lib/b.lua."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Script(NamedTuple):
    source: bytes
    sha: bytes


def _gather(name: str, sources: dict[str, str]) -> None:
    """Add a file to `sources`, after the libraries that it needs."""
    if name not in sources:
        source = (files("redis_tasks.broker") / "lua" / f"{name}.lua").read_text()
        for needs in re.findall(r"^-- needs: (.+)$", source, re.MULTILINE):
            for library in needs.split(", "):
                _gather(f"lib/{library}", sources)
        sources[name] = source


@cache
def script(name: str) -> Script:
    """Return the named script, joined with its libraries."""
    sources: dict[str, str] = {}
    _gather(name, sources)
    source = "\n".join(sources.values()).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())
