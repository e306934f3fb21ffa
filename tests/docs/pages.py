"""Reads the examples out of a page. CONTRIBUTING.md says how a page marks them."""

import ast
import dataclasses
import re
import textwrap
from pathlib import Path

from tests.support.front_ends import FRONT_ENDS
from tests.support.project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TASKS = "shop/tasks.py"

_SWITCHES = {"no-worker", "dead-ok", "django6"}
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_PART = re.compile(
    r"""
    ^<!--\ project:(?P<project>[^\n]*?)-->
    | ^<!--\ hidden\n(?P<hidden>.*?)^-->
    | (?:^\ *<!--\ (?P<mark>run|not\ run:[^\n]+?)\ -->\s*?)?
      ^\ *```(?P<language>\w*)\n(?P<code>.*?)^\ *```
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


@dataclasses.dataclass
class Step:
    source: str
    is_command: bool = False
    raises: str | None = None


@dataclasses.dataclass
class Example:
    """The blocks that share a project."""

    page: Path
    front_end: str = "plain"
    switches: frozenset = frozenset()
    files: dict = dataclasses.field(default_factory=dict)
    steps: list = dataclasses.field(default_factory=list)

    def add_python(self, code):
        if header := re.match(r"# ([\w/]+\.py)\n", code):
            self._append(header[1], code)
            return
        declares_a_task = re.search(r"^@task\b", code, re.MULTILINE)
        lines = code.splitlines(keepends=True)
        for node in ast.parse(code).body:
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            source = "".join(lines[first - 1 : node.end_lineno])
            if declares_a_task and isinstance(node, _DEFINITIONS):
                self._append(TASKS, source)
            else:
                expected = re.search(r"# raises (\w+)", lines[node.end_lineno - 1])
                self.steps.append(Step(source, raises=expected and expected[1]))

    def _append(self, name, code):
        self.files[name] = f"{self.files.get(name, '')}{code}\n"


def read_examples(page):
    examples = [Example(page)]
    for part in _PART.finditer(page.read_text()):
        code = textwrap.dedent(part["hidden"] or part["code"] or "")
        if part["project"]:
            front_end, *switches = part["project"].split()
            assert front_end in FRONT_ENDS and _SWITCHES.issuperset(switches), part[0]
            examples.append(Example(page, front_end, frozenset(switches)))
        elif part["language"] == "sh" and part["mark"] == "run":
            examples[-1].steps.append(Step(code, is_command=True))
        elif part["language"] == "python" and part["mark"] not in (None, "run"):
            compile(code, page.name, "exec", ast.PyCF_ONLY_AST)
        elif part["language"] == "python" or part["hidden"]:
            examples[-1].add_python(code)
    return [example for example in examples if example.files or example.steps]


def prose(page):
    """The page without its code and comments."""
    return re.sub(r"<!--.*?-->", "", _PART.sub("", page.read_text()), flags=re.DOTALL)
