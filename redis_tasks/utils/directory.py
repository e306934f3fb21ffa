"""Remembers the working directory from before the app was loaded, since an app may change it."""

import os
from contextlib import suppress

FIRST_DIRECTORY = os.curdir
with suppress(OSError):  # a web process may have outlived its directory
    FIRST_DIRECTORY = os.getcwd()
