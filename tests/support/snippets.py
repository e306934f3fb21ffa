"""Runs inside a test's app, as its web process would: `python -m tests.support.snippets FD`.

Reads snippets from the socket FD and answers each with its last expression's value, or its error.
"""

import ast
import json
import socket
import sys
import traceback


def evaluate(source, names):
    tree = ast.parse(source)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<snippet>", "exec"), names)
    return eval(compile(ast.Expression(last), "<snippet>", "eval"), names) if last else None


def serve(channel):
    names = {"__name__": "snippet"}
    for line in channel:
        try:
            answer = {"value": evaluate(json.loads(line), names)}
        except Exception as error:
            answer = {"error": [type(error).__name__, str(error), traceback.format_exc()]}
        print(json.dumps(answer, default=_id_or_repr), file=channel, flush=True)


def _id_or_repr(value):
    return value.id if hasattr(value, "id") else repr(value)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])).makefile("rw"))
