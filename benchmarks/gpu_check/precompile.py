"""Fills Triton's cache on all cores. The timed stages would compile the same kernels one after another."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import stages
import targets


def update_once(trial, device):
    metric = trial.case.make()
    metric.update(*targets.generate(trial, device))
    metric.compute()
    targets.torch.cuda.empty_cache()


if __name__ == "__main__":
    rehearse = "--rehearse" in sys.argv
    trials = targets.trials(rehearse) + [
        targets.Trial("", metric, rows, stages.BENCH_OUTPUTS)
        for rows in stages.BENCH_BATCHES[: 1 if rehearse else None]
        for metric in stages.BENCH_METRICS
    ]
    with ProcessPoolExecutor(stages.workers(), multiprocessing.get_context("spawn")) as pool:
        jobs = {trial: pool.submit(update_once, trial, "cpu" if rehearse else "cuda") for trial in trials}
    sys.exit("\n".join(f"{trial}: {job.exception()!r}" for trial, job in jobs.items() if job.exception()) or None)
