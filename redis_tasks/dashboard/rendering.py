"""Renders the templates, which escape every value, and holds the style sheet and the script."""

import secrets
import zlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from redis_tasks import admin
from redis_tasks.dashboard import formats, notices
from redis_tasks.dashboard.web import Request, Response
from redis_tasks.utils.masking import Mask


def _asset(kind: str, *names: str) -> Response:
    static = files("redis_tasks.dashboard") / "static"
    return Response(
        b"\n".join((static / name).read_bytes() for name in names),
        extra_headers={
            "Content-Type": f"{kind}; charset=utf-8",
            "Cache-Control": "private, max-age=31536000, immutable",
        },
    )


# The dashboard serves these files itself, so it needs no `collectstatic`. Pages link to them by
# version. The path isn't static/, because a Flask app has its own route for that.
ASSETS = {
    "assets/dashboard.css": _asset("text/css", "dashboard.css"),
    "assets/dashboard.js": _asset(
        "text/javascript", "dashboard.js", "patch.js", "live.js", "search.js"
    ),
}

_templates = Environment(
    loader=PackageLoader("redis_tasks.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {name: getattr(formats, name) for name in formats.__all__}
_templates.tests["past"] = formats.is_past
_templates.globals |= {
    "Mask": Mask,
    "commands": admin.command_names,
    "new_token": secrets.token_hex,
    "version": zlib.crc32(b"".join(asset.body for asset in ASSETS.values())),
}


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    page = _templates.get_template(f"{template}.html")
    # A page that reports a fault can't ask Redis about the notice's subject.
    notice = notices.read(request) if status < 500 else None
    html = page.render(context, request=request, url=request.url, here=request.here, notice=notice)
    return Response(html.encode(errors="replace"), status)
