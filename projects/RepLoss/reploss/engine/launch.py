"""Starts one process for each GPU, or joins those that torchrun has started.

Detectron2 0.6's launcher needs CUDA and knows nothing of torchrun.
"""

import gc
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch
from detectron2.utils import comm
from torch import distributed, multiprocessing

from reploss.engine.signals import StoppedError, on_stop_signals, stopping_at_once
from reploss.errors import UserError

Job = Callable[[], object]


def launch(
    job: Job,
    device: str,
    processes: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str | None = None,
) -> None:
    """Runs `job`, which must pickle, in each of this machine's processes.

    Args:
        url: where several machines meet, as tcp://HOST:PORT.
    """
    if not 0 <= machine_rank < machines:
        raise UserError(f"--machine-rank must be from 0 to --num-machines minus 1, not {machine_rank}")
    if "LOCAL_RANK" in os.environ:
        if processes * machines > 1:
            raise UserError("torchrun starts the processes itself; leave out --num-gpus and --num-machines")
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        _join(job, device, "env://", int(os.environ["LOCAL_RANK"]), rank, world_size)
    elif processes * machines == 1:
        job()
    else:
        if machines > 1 and url is None:
            raise UserError("several machines need the first one's address, as --dist-url tcp://HOST:PORT")
        # When one process fails, PyTorch warns as it ends each of the others, which buries the cause.
        logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
        errors = multiprocessing.get_context("spawn").SimpleQueue()
        with tempfile.TemporaryDirectory() as folder:
            # One machine meets in a file, so that two runs on it never contend for a port.
            url = url if machines > 1 else Path(folder, "rendezvous").as_uri()
            threads = max(torch.get_num_threads() // processes, 1)
            place = (machine_rank * processes, processes * machines)
            workers = multiprocessing.spawn(
                _worker, (job, device, url, *place, threads, errors), nprocs=processes, join=False
            )
            _wait_for(workers, errors)


def _wait_for(workers: multiprocessing.ProcessContext, errors: SimpleQueue) -> None:
    """A signal is passed on, and this process stays until the others have saved."""
    received = []

    def pass_on(number: int) -> None:
        received.append(number)
        for process in workers.processes:
            process.terminate()

    try:
        with on_stop_signals(pass_on):
            while not workers.join():
                pass
    except (multiprocessing.ProcessExitedException, multiprocessing.ProcessRaisedException):
        if received or not errors.empty():
            raise StoppedError(received[0]) if errors.empty() else errors.get() from None
        raise


def _worker(
    local_rank: int,
    job: Job,
    device: str,
    url: str,
    first_rank: int,
    world_size: int,
    threads: int,
    errors: SimpleQueue,
) -> None:
    torch.set_num_threads(threads)
    try:
        with stopping_at_once():
            _join(job, device, url, local_rank, first_rank + local_rank, world_size)
    except UserError as error:
        errors.put(error)
        sys.exit(1)


def _join(job: Job, device: str, url: str, local_rank: int, rank: int, world_size: int) -> None:
    on_gpu = device.startswith("cuda")
    if on_gpu:
        if device != "cuda":
            raise UserError(
                f"MODEL.DEVICE {device} would put every process on one GPU; "
                "use cuda, and choose GPUs with CUDA_VISIBLE_DEVICES"
            )
        if local_rank >= torch.cuda.device_count():
            raise UserError(
                f"this machine has {torch.cuda.device_count()} GPUs; start no more processes than that"
            )
        torch.cuda.set_device(local_rank)
    distributed.init_process_group("nccl" if on_gpu else "gloo", url, world_size=world_size, rank=rank)
    # Detectron2's `get_local_rank` needs this group, and 0.6 has no function that makes it.
    first_ranks = [0] * world_size
    distributed.all_gather_object(first_ranks, rank - local_rank)
    machines = [
        [each for each, own in enumerate(first_ranks) if own == first] for first in sorted({*first_ranks})
    ]
    comm._LOCAL_PROCESS_GROUP = distributed.new_subgroups_by_enumeration(machines)[0]
    job()
    comm._LOCAL_PROCESS_GROUP = None
    distributed.destroy_process_group()
    # Gloo's threads live as long as anything holds the group, and can abort the interpreter as it exits.
    gc.collect()
    comm._get_global_gloo_group.cache_clear()
