"""Takes all free GPU memory, with no context. With `loop`, a first line sets it trying for more."""

import json
import select
import sys

from raw_cuda import MIB, check, create, cuda

check(cuda.cuInit(0))
held = 0


def grab():
    global held
    size = 2 * MIB
    while size >= 2 * MIB:
        if create(size) is None:
            size //= 2
        else:
            held += size
            size *= 2


grab()
print(json.dumps({"held": held}))
while sys.stdin.readline():
    print(json.dumps({"held": held}))
    while sys.argv[1] == "loop" and not select.select([sys.stdin], [], [], 0)[0]:
        grab()
