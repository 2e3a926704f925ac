"""Multi-process launch, directly or through ``torchrun``: NCCL on GPUs, otherwise gloo."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine.launch import DEFAULT_TIMEOUT
from detectron2.utils import comm

from ..config.checks import parse_device
from ..errors import InputError
from ..utils.private_apis import set_local_process_group

_GPU_HINT = "set MODEL.DEVICE cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"


def _check_gpus(device: torch.device, local_size: int) -> None:
    """Raise an InputError unless each of ``local_size`` processes can have a dedicated GPU."""
    if device.type != "cuda":
        return
    if device.index is not None and local_size > 1:
        raise InputError(
            f"MODEL.DEVICE is '{device}', which would put {local_size} processes on one GPU; "
            + _GPU_HINT
        )
    required_count, gpu_count = (device.index or 0) + local_size, torch.cuda.device_count()
    if required_count > gpu_count:
        raise InputError(
            f"MODEL.DEVICE '{device}' with {local_size} processes on this machine needs "
            f"{required_count} GPUs, found {gpu_count}; lower --num-gpus, or set MODEL.DEVICE cpu"
        )


def check_processes(cfg: CfgNode) -> None:
    """Raise an InputError for a shared GPU or the wrong backend, under any launcher."""
    if comm.get_world_size() == 1:
        return
    device = parse_device(cfg.MODEL.DEVICE)
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        gpus = comm.all_gather((socket.gethostname(), os.getenv("CUDA_VISIBLE_DEVICES"), index))
        if len(set(gpus)) < len(gpus):
            raise InputError(
                f"MODEL.DEVICE is '{device}', which puts several processes on one GPU; "
                f"{_GPU_HINT}. A custom launcher must call torch.cuda.set_device"
            )
    elif dist.get_backend() == "nccl":
        raise InputError(
            f"MODEL.DEVICE is '{device}', but the process group uses NCCL; set MODEL.DEVICE cuda, "
            "or launch with `td2 train` or launch_script and pass MODEL.DEVICE on the command line"
        )


def _run_worker(
    local_rank: int,
    main: Callable[[], None],
    local_size: int,
    machine_count: int,
    machine_rank: int,
    url: str,
    device: torch.device,
) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(local_rank if device.index is None else device.index)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // local_size))
    backend = "nccl" if device.type == "cuda" else "gloo"
    rank = machine_rank * local_size + local_rank
    dist.init_process_group(backend, url, DEFAULT_TIMEOUT, machine_count * local_size, rank)
    set_local_process_group(dist.new_subgroups(local_size)[0])
    comm.synchronize()
    main()
    comm.synchronize()
    dist.destroy_process_group()


def launch_processes(
    main: Callable[[], None],
    local_size: int = 1,
    machine_count: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
    device: str | None = None,
) -> None:
    """Run ``main`` in new processes, or in the current one if torchrun started it.

    Args:
        main: the function that each process calls.
        local_size: the number of processes on each machine.
        machine_count, machine_rank: the number of machines, and the index of this one.
        url: the rendezvous URL; "auto" uses a temporary file, and requires a single machine.
        device: the ``MODEL.DEVICE`` that ``main`` uses; by default CUDA, if it is available.
    """
    torch_device = parse_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if dist.is_torchelastic_launched():
        local_size, world_size = int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["WORLD_SIZE"])
        machine_rank = int(os.environ["RANK"]) // local_size
        _check_gpus(torch_device, local_size)
        local_rank, machine_count = int(os.environ["LOCAL_RANK"]), world_size // local_size
        _run_worker(
            local_rank, main, local_size, machine_count, machine_rank, "env://", torch_device
        )
        return
    if local_size < 0 or not 0 <= machine_rank < machine_count:
        raise InputError(
            "expected --num-gpus >= 0 and 0 <= --machine-rank < --num-machines, got --num-gpus "
            f"{local_size}, --machine-rank {machine_rank} and --num-machines {machine_count}"
        )
    local_size = max(local_size, 1)
    if local_size * machine_count == 1:
        main()
        return
    if machine_count > 1 and url == "auto":
        raise InputError(f"--num-machines {machine_count} requires --dist-url tcp://HOST:PORT")
    _check_gpus(torch_device, local_size)
    with TemporaryDirectory() as directory:
        url = (Path(directory) / "store").as_uri() if url == "auto" else url
        arguments = main, local_size, machine_count, machine_rank, url, torch_device
        torch.multiprocessing.spawn(_run_worker, arguments, local_size)
