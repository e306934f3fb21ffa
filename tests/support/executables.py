"""Finding a database's programs, and running them without root's rights."""

import os
import shutil

from tests.support.processes import MissingProgram


def find_program(name, debian_package, brew_package):
    """Debian puts servers in /usr/sbin, which isn't on a normal user's PATH."""
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    raise MissingProgram(
        f"{name} is not installed: `apt-get install {debian_package}` "
        f"or `brew install {brew_package}`"
    )


def as_a_normal_user(directory):
    """The options of `Processes.start` for a server that works in `directory` and refuses root."""
    if os.geteuid() != 0:
        return {"cwd": directory}
    shutil.chown(directory, "nobody")
    return {"cwd": directory, "user": "nobody"}
