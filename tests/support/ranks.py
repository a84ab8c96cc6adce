"""Runs the checks of a module in real processes, joined by gloo on loopback.

Importing a framework takes seconds, so one server imports them all and forks the ranks, and one start serves every
check of a module. A check is a function of the rank, and its outcome on each rank is its result or its exception.
"""

import datetime
import importlib
import multiprocessing
import os
import pickle
import socket
import sys
import time
import traceback

HEAVY = ["torch", "sklearn.metrics", "hotloop.integrations.lightning", "transformers.trainer_seq2seq"]
HEAVY += [f"transformers.models.{name}.modeling_{name}" for name in ("bert", "gpt2")]


class Outcomes:
    def __init__(self, by_rank):
        self._by_rank = by_rank

    def __getitem__(self, check):
        outcomes = [each[check.__name__] for each in self._by_rank]
        for rank, (_, error) in enumerate(outcomes):
            assert error is None, f"rank {rank}: {error}"
        return [result for result, _ in outcomes]


def run(checks, world_size, folder):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(HEAVY)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    names = [(check.__module__, check.__name__) for check in checks]
    ranks = [context.Process(target=_main, args=(names, rank, world_size, port, folder)) for rank in range(world_size)]
    for process in ranks:
        process.start()
    deadline = time.monotonic() + 300
    for process in ranks:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
    return Outcomes([pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(world_size)])


def _main(names, rank, world_size, port, folder):
    import torch

    settings = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": world_size}
    settings |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": 1, "TORCHELASTIC_RUN_ID": "test"}
    settings["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update({name: str(value) for name, value in settings.items()})
    os.chdir(folder)
    torch.set_num_threads(1)
    store = f"file://{folder}/store"
    torch.distributed.init_process_group("gloo", store, datetime.timedelta(seconds=40), world_size, rank)
    outcomes = {}
    for module, name in names:
        try:
            outcomes[name] = getattr(importlib.import_module(module), name)(rank), None
        except Exception:
            outcomes[name] = None, traceback.format_exc()
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(outcomes))
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
