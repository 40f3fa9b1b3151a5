"""For each line, `chunks` or `loans`, fills 95% of its free memory in mixed sizes, five times."""

import json
import random
import sys

from raw_cuda import MIB, alloc, check, create, cuda, free_bytes, make_context

KINDS = {"chunks": (alloc, cuda.cuMemFree_v2), "loans": (create, cuda.cuMemRelease)}

make_context()
room = free_bytes() * 0.95
sizes = random.Random(sys.argv[1])
print(json.dumps({"room": room}))
for line in sys.stdin:
    take, give = KINDS[line.strip()]
    tried = failed = 0
    for _ in range(5):
        taken, total = [], 0
        while total + (size := 2 * MIB * int(2 ** sizes.uniform(0, 9))) <= room:
            total += size
            taken.append(take(size))
        tried += len(taken)
        failed += sum(one is None for one in taken)
        for one in taken:
            if one is not None:
                check(give(one))
    print(json.dumps({"tried": tried, "failed": failed}))
