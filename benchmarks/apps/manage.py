import importlib
import sys

import django
from django.core.management import execute_from_command_line
from work import case

if __name__ == "__main__":
    if not case.ours:  # the peers look for tasks only inside installed apps
        django.setup()
        importlib.import_module(case.app)
    execute_from_command_line(sys.argv)
