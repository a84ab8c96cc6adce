"""Train with DistributedDataParallel, evaluate on every process, and check the result against one process alone.

torchrun --standalone --nproc-per-node 3 examples/distributed_eval.py
"""

import math
import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import hotloop as hl
from hotloop.integrations.distributed import EvalSampler, synced


@torch.no_grad()
def evaluate(model: torch.nn.Module, dataset: TensorDataset, sampler: DistributedSampler | None) -> hl.MetricSet:
    metrics = hl.MetricSet(
        {"accuracy": hl.Accuracy(), "macro F1": hl.F1(average="macro"), "loss": hl.CrossEntropy(from_logits=True)}
    )
    for x, y in DataLoader(dataset, batch_size=50, sampler=sampler):
        metrics.update(model(x), y)
    return metrics


def main() -> int:
    if "RANK" not in os.environ:
        sys.exit(__doc__)
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    y = torch.randint(5, (4001,))
    x = torch.randn(5, 8)[y] + 1.5 * torch.randn(len(y), 8)
    train, held_out = TensorDataset(x[:3000], y[:3000]), TensorDataset(x[3000:], y[3000:])

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 5))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for inputs, labels in DataLoader(train, batch_size=50, sampler=DistributedSampler(train)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    # Ranks may differ by a batch, so the wrapper, whose forward can talk to the other ranks, stays out of this.
    plain = model.module.eval()
    exact = synced(evaluate(plain, held_out, EvalSampler(held_out))).compute()
    padded = synced(evaluate(plain, held_out, DistributedSampler(held_out, shuffle=False))).compute()
    alone = evaluate(plain, held_out, None).local().compute()

    if dist.get_rank() == 0:
        print(f"{len(held_out)} samples on {dist.get_world_size()} processes")
        print(f"{'':10}{'one process':>14}{'EvalSampler':>14}{'DistributedSampler':>20}")
        for name, value in alone.items():
            print(f"{name:10}{value:14.6f}{exact[name]:14.6f}{padded[name]:20.6f}")
    dist.destroy_process_group()
    return 0 if all(math.isclose(exact[name], value, rel_tol=1e-6) for name, value in alone.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
