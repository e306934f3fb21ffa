"""Renders the templates, which escape every value, and holds the two static files."""

import zlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from redis_tasks.dashboard import formats
from redis_tasks.dashboard.web import Request, Response
from redis_tasks.utils.masking import Mask

# The dashboard serves these files itself, so it needs no `collectstatic`. Pages link to them by
# version. The path isn't static/, because a Flask app has its own route for that.
ASSETS = {
    f"assets/{name}": Response(
        files("redis_tasks.dashboard").joinpath("static", name).read_bytes(),
        extra_headers={
            "Content-Type": f"{kind}; charset=utf-8",
            "Cache-Control": "private, max-age=31536000, immutable",
        },
    )
    for name, kind in (("dashboard.css", "text/css"), ("dashboard.js", "text/javascript"))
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
_templates.globals |= {
    "Mask": Mask,
    "version": zlib.crc32(b"".join(asset.body for asset in ASSETS.values())),
}


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    page = _templates.get_template(f"{template}.html")
    html = page.render(context, request=request, url=request.url)
    return Response(html.encode(errors="replace"), status)
