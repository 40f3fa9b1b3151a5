"""Trains ResNet-50 on random data, and prints a report as JSON. It knows nothing of gpuslice."""

import argparse
import json
import math

import torch
import torchvision


class Trainer:
    def __init__(self, batch=32):
        torch.manual_seed(0)
        torch.backends.cudnn.deterministic = True
        self.model = torchvision.models.resnet50().cuda()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.images = torch.randn(batch, 3, 224, 224).cuda()
        self.labels = torch.randint(1000, (batch,)).cuda()

    def step(self):
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.model(self.images), self.labels)
        loss.backward()
        self.optimizer.step()
        return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--exceed", action="store_true", help="also ask for too much memory")
    parser.add_argument("--compile", action="store_true", help="also compile a small function")
    flags = parser.parse_args()

    trainer = Trainer()
    report = {"first_loss": trainer.step(), "total_bytes": torch.cuda.mem_get_info()[1]}
    report["out_of_memory"] = False
    if flags.exceed:
        try:
            torch.empty(report["total_bytes"], dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            report["out_of_memory"] = True
    if flags.compile:
        values = torch.arange(1024.0, device="cuda")
        torch.testing.assert_close(torch.compile(lambda x: x * 2 + 1)(values), values * 2 + 1)
    last_loss = [trainer.step() for _ in range(flags.steps)][-1]
    report["trained_after"] = math.isfinite(last_loss) and last_loss != report["first_loss"]
    print(json.dumps(report))


if __name__ == "__main__":
    main()
