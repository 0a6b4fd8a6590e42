"""How much of a cluster's GPU capacity is allocated once demand reaches 130% of it.

    python benchmarks/gpu_trace.py FOLDER [--config FILE] [--seeds N]

FOLDER holds the openb_*.csv files of Alibaba's 2023 GPU trace, from hkust-adsl/kubernetes-scheduler-simulator
(Apache-2.0). The method is that of Weng et al., USENIX ATC 2023: pods are drawn at random from the trace, with
replacement, and offered once each to its GPU nodes; none leaves.
"""

import argparse
import csv
import random
import statistics
import sys
from collections import Counter
from pathlib import Path

import msgspec

from trimtab.config.scheduler import load_scheduler_config
from trimtab.errors import TrimtabError
from trimtab.objects.device_claims import ResourceClaim
from trimtab.objects.kinds import KINDS
from trimtab.placement.scheduler import Scheduler
from trimtab.state.cluster import ClusterState

DEMAND = 1.3
WHOLE = 1000
DRIVER = "gpu.example.com"
PROFILE = Path(__file__).parent.parent / "examples" / "gpu-packing.yaml"


def make(kind, name, **body):
    metadata = {"name": name, "namespace": "default" if KINDS[kind].namespaced else ""}
    return KINDS[kind].decode(msgspec.json.encode({"metadata": metadata, **body}))


def cluster_of(nodes):
    yield make("DeviceClass", "gpu")
    for row in nodes:
        name = row["sn"]
        allocatable = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi", "pods": "1000"}
        yield make("Node", name, status={"allocatable": allocatable})
        gpu = {
            "attributes": {"model": {"string": row["model"]}},
            "allowMultipleAllocations": True,
            "capacity": {"compute": {"value": WHOLE}},
        }
        devices = [{"name": f"gpu-{number}", **gpu} for number in range(int(row["gpu"]))]
        spec = {"driver": DRIVER, "nodeName": name, "pool": {"name": name}, "devices": devices}
        yield make("ResourceSlice", name, spec=spec)


def objects_for(name, row, scheduler_name):
    """The pod, and before it its claim if it wants a GPU."""
    requests = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    spec = {"schedulerName": scheduler_name, "containers": [{"name": "app", "resources": {"requests": requests}}]}
    if count := int(row["num_gpu"]):
        exactly = {"deviceClassName": "gpu", "count": count, "capacity": {"requests": {"compute": row["gpu_milli"]}}}
        if row["gpu_spec"]:
            expression = f"device.attributes['{DRIVER}'].model in {row['gpu_spec'].split('|')}"
            exactly["selectors"] = [{"cel": {"expression": expression}}]
        yield make("ResourceClaim", name, spec={"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}})
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    yield make("Pod", name, spec=spec)


def allocated_share(nodes, pods, config, seed):
    state, draw = ClusterState(cluster_of(nodes)), random.Random(seed)
    scheduler, capacity = Scheduler(state, config), WHOLE * sum(int(row["gpu"]) for row in nodes)
    submitted = 0
    while submitted < DEMAND * capacity:
        row = draw.choice(pods)
        submitted += int(row["num_gpu"]) * int(row["gpu_milli"])
        objects = list(objects_for(f"pod-{len(state.pods)}", row, config.profiles[0].scheduler_name))
        for obj in objects:
            state.put(obj)
        scheduler.place(objects[-1])
    used = Counter()
    for grant in (grant for claim in state.all(ResourceClaim) for grant in claim.grants):
        used[grant.device_id] += int(grant.consumed_capacity["compute"])
    assert max(used.values(), default=0) <= WHOLE, "a GPU was overcommitted"
    return used.total() / capacity


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--config", type=Path, default=PROFILE, help="a KubeSchedulerConfiguration")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    try:
        nodes = read(args.folder / "openb_node_list_gpu_node.csv")
        pods = read(args.folder / "openb_pod_list_default.csv")
        config = load_scheduler_config(args.config)
    except (OSError, TrimtabError) as error:
        sys.exit(f"gpu_trace: {error}")
    shares = []
    for seed in range(max(args.seeds, 1)):
        shares.append(allocated_share(nodes, pods, config, seed))
        print(f"seed {seed}: {shares[-1]:.2%}", flush=True)
    print(
        f"mean: {statistics.mean(shares):.2%} of GPU capacity allocated (from {min(shares):.2%} to {max(shares):.2%})"
    )


if __name__ == "__main__":
    main()
