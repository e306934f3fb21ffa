from factory import build
from flask import g

from tests.support import ledger

app = build("shop")


@app.teardown_appcontext
def note(error):
    if "n" in g:
        ledger.record("teardown", g.n, error=error and type(error).__name__)


def create_app():
    return app
