import ctypes
import os

from shop.tasks import work

work.delay("parent")
children = []
for _ in range(4):
    if not (pid := ctypes.PyDLL(None).fork()):
        for number in range(50):
            work.delay(number)
        os._exit(0)
    children.append(pid)
work.delay("parent")
assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
