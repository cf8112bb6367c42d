"""The memory and the GPUs that this process may use, also inside a container or a SLURM job."""

import os
from pathlib import Path

import psutil

PROCESS_CGROUPS_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By the controllers in a line of /proc/self/cgroup: none in version 2, and `memory` in version 1.
LIMIT_FILENAMES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def get_memory_limit() -> int:
    """Return the bytes of physical memory, or the lowest limit of this process's cgroups."""
    limits = [psutil.virtual_memory().total]
    lines = PROCESS_CGROUPS_PATH.read_text().splitlines() if PROCESS_CGROUPS_PATH.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if filename := LIMIT_FILENAMES.get(controllers):
            leaf = Path(group.lstrip("/"))
            for directory in (leaf, *leaf.parents):
                path = CGROUP_ROOT / controllers / directory / filename
                if path.exists() and (text := path.read_text().strip()) != "max":
                    limits.append(int(text))
    return min(limits)


def list_visible_gpus() -> list[str]:
    """Return each usable GPU's name in CUDA_VISIBLE_DEVICES."""
    import torch

    count = torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return names.split(",")[:count]
