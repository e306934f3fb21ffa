"""The source of the programs that tests give to a `Project`.

A long program is a file in a `programs/` folder beside its test, so that ruff checks it. Tests only
read it as text. It imports all that it uses: `from shop.tasks import work` gives it a name from
PRELUDE or from a part that comes before it, even if it becomes a part of `shop/tasks.py` itself.
"""

import textwrap
from pathlib import Path


def program(beside, name):
    """Return the text of `programs/<name>.py` in the folder of the file `beside`."""
    return (Path(beside).parent / "programs" / f"{name}.py").read_text(encoding="utf-8")


def combine(*parts):
    """Join pieces of source, however each is indented."""
    return "\n".join(textwrap.dedent(part) for part in parts)
