import asyncio
import concurrent.futures.thread
import os
import pathlib
import random
import select
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import uuid

import click
import django
import fakeredis
import flask
import redis

POSIX_ONLY = {
    os: "fork register_at_fork killpg getpgrp getpgid tcgetpgrp waitid memfd_create",
    signal: "SIGKILL SIGQUIT SIGHUP SIGCHLD SIGURG SIGTTOU pthread_kill pthread_sigmask",
    select: "poll epoll",
    selectors: "PollSelector",
    socket: "AF_UNIX",
}
for module, names in POSIX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd", "grp"]))
