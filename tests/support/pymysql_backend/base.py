"""Django's MySQL backend as `pymysql.install_as_MySQLdb()` makes it, beside the one on mysqlclient.

That call is for a whole process, so this loads a second copy of the backend's module.
"""

import importlib.util
import sys

import pymysql


def _load_on_pymysql():
    spec = importlib.util.find_spec("django.db.backends.mysql.base")
    module = importlib.util.module_from_spec(spec)
    names = ["MySQLdb", "MySQLdb.constants", "MySQLdb.converters"]
    before = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    sys.modules.update(zip(names, [pymysql, pymysql.constants, pymysql.converters], strict=True))
    try:
        spec.loader.exec_module(module)
    finally:
        for name in names:
            del sys.modules[name]
        sys.modules.update(before)
    return module


DatabaseWrapper = _load_on_pymysql().DatabaseWrapper
