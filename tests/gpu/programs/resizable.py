"""Trains on a thread, and meanwhile obeys lines: `alloc MIB`, `fill`, `free` and `check`."""

import json
import math
import sys
import threading
import time

import torch
from train import Trainer

trainer = Trainer(batch=8)
keepsake = torch.arange(1 << 26, device="cuda")
addresses = [t.data_ptr() for t in (keepsake, *trainer.model.parameters())]
losses = [trainer.step()]
stepped = threading.Condition()
extra = []


def train():
    while running:
        with stepped:
            losses.append(trainer.step())
            stepped.notify_all()
        time.sleep(0.001)  # Python's locks aren't fair.


def obey(verb, mib="0"):
    if verb == "alloc":
        try:
            extra.append(torch.ones(int(mib) << 20, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            return False
    if verb == "fill":
        with stepped:  # A step would find no memory.
            while obey("alloc", 64):
                pass
            obey("free")
    if verb == "free":
        extra.clear()
        torch.cuda.empty_cache()
    if verb == "check":
        with stepped:
            assert stepped.wait(10), "training has stopped"
        now = [t.data_ptr() for t in (keepsake, *trainer.model.parameters())]
        same = all(
            torch.equal(part, torch.arange(i << 20, (i + 1) << 20, device="cuda"))
            for i, part in enumerate(keepsake.split(1 << 20))
        )
        return same and now == addresses and all(map(math.isfinite, losses))
    return True


running = True
thread = threading.Thread(target=train)
thread.start()
try:
    for line in sys.stdin:
        print(json.dumps({"ok": obey(*line.split()), "total": torch.cuda.mem_get_info()[1]}))
finally:
    running = False
    thread.join()
