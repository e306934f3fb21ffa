"""Fails unless each dependency is installed at exactly the minimum that we declare.

Its argument names the extras to check too, with commas between them.
"""

import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[1].split(",")]

mistakes = []
for requirement in (
    Requirement(line) for lines in (project["dependencies"], *extras) for line in lines
):
    if requirement.marker and not requirement.marker.evaluate():
        continue
    installed = Version(version(requirement.name))
    minimums = [Version(each.version) for each in requirement.specifier if each.operator == ">="]
    print(requirement.name, installed)
    if minimums != [installed]:
        mistakes.append(f"pyproject.toml declares {requirement}, but {installed} is installed.")
sys.exit("\n".join(mistakes) or None)
