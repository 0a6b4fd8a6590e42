"""A real etcd and kube-apiserver for one benchmark, and the instruments to watch what runs against them."""

import json
import os
import re
import tempfile
import uuid
from contextlib import closing, contextmanager, redirect_stdout, suppress
from io import StringIO
from itertools import islice
from pathlib import Path

import click
import msgspec

from benchmarks import workloads
from tests.support.binaries import Unavailable, find_programs
from tests.support.cluster import Cluster
from tests.support.control_plane import ControlPlane, Refused

PODS = "/api/v1/namespaces/default/pods"
DEFAULT_PROFILE = [{"schedulerName": "default-scheduler"}]
_BATCH = 2000
_EVENT = re.compile(rb'\{"type":"(\w+)".*?"name":"([^"]*)".*?"resourceVersion":"(\d+)"')


@contextmanager
def new_cluster():
    """The programs' logs are shown only if the benchmark fails."""
    try:
        programs = find_programs()
    except Unavailable as error:
        raise click.ClickException(str(error)) from error
    with tempfile.TemporaryDirectory() as name, ControlPlane(programs, Path(name)) as plane:
        cluster, logs = Cluster(plane, Path(name)), StringIO()
        try:
            try:
                yield cluster
            finally:
                with redirect_stdout(logs):
                    cluster.__exit__()
        except Exception:
            click.echo(logs.getvalue(), err=True)
            raise


def create(cluster, manifests):
    """In batches, so that the answers need not all be kept."""
    manifests = iter(manifests)
    while batch := list(islice(manifests, _BATCH)):
        cluster.create_all(batch)


def fill(cluster, nodes, realistic=False):
    """Creates a busy, uneven cluster. Returns its ReplicaSets."""
    create(cluster, workloads.nodes(nodes))
    owners = cluster.create_all(workloads.replica_sets(nodes, realistic))
    preload(cluster, workloads.running(nodes, owners, realistic))
    return owners


def preload(cluster, pods):
    """Several times quicker than `create`. It restarts the API server, so call it before anything watches.

    The API server makes the first pod of each `app`, with its defaults and managedFields. The others are copies of that
    one with their own fields, and are written straight into etcd.
    """
    models, copies = {}, []
    for pod in pods:
        if models.setdefault(pod["metadata"]["labels"].get("app"), pod) is not pod:
            copies.append(msgspec.json.encode(pod))
    models = dict(zip(models, cluster.create_all(models.values()), strict=True))
    cluster.plane.stop_apiserver()
    cluster.plane.store(_stored(models, msgspec.json.decode(each)) for each in copies)
    cluster.plane.start_apiserver(timeout=900)
    cluster.plane.apiserver.wait_until(lambda: _has_cached_pods(cluster), timeout=600)


def _stored(models, pod):
    model = models[pod["metadata"]["labels"].get("app")]
    copy = model | {part: model[part] | pod.get(part, {}) for part in ("metadata", "spec", "status")}
    copy["metadata"] |= {"uid": str(uuid.uuid4()), "resourceVersion": ""}
    return f"/registry/pods/default/{copy['metadata']['name']}", msgspec.json.encode(copy)


def _has_cached_pods(cluster):
    """Until then the server refuses a list from its cache."""
    with suppress(Refused):
        return pod_version(cluster)
    return False


def write_policy(cluster, evictions):
    path = cluster.folder / "policy.json"
    path.write_text(json.dumps(workloads.balancing_policy(evictions)))
    return path


def pod_version(cluster):
    """Where a watch can start. On etcd 3.4, one with no version can end with "Too large resource version"."""
    answer = cluster.call("GET", f"{PODS}?resourceVersion=0&fieldSelector=metadata.name%3Dnone")
    return answer["metadata"]["resourceVersion"]


def pod_events(cluster, version, wanted, selector=""):
    """The names in the `wanted` type of event."""
    with closing(pod_changes(cluster, version, selector)) as changes:
        yield from (name for kind, name in changes if kind == wanted)


def pod_changes(cluster, version, selector=""):
    """Each event's type and name. Lines are not decoded, as that would take CPU from what is measured."""
    headers = {"Authorization": f"Bearer {cluster.plane.token}"}
    while True:
        with closing(cluster.plane.connect()) as connection:
            connection.timeout = 300
            connection.request(
                "GET", f"{PODS}?watch=1&resourceVersion={version}&fieldSelector={selector}", None, headers
            )
            for line in connection.getresponse():
                if not (match := _EVENT.match(line)):
                    raise click.ClickException(f"the watch of pods failed: {line[:300]!r}")
                kind, name, version = (part.decode() for part in match.groups())
                yield kind, name


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def memory_mib(process, field="VmHWM"):
    """The peak resident size, or with VmRSS the present one."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
