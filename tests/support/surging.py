"""A service on a real control plane that must leave its node, and a record of its endpoints."""

import asyncio
import contextlib
import json

from tests.support.descheduling import BY_TAINTS, open_loop, write_policy
from tests.support.manifests import manifest, node, replica_set, taint
from tests.support.waiting import until
from trimtab.errors import TrimtabError
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.client import ApiClient
from trimtab.kube.watch import lines_of
from trimtab.rebalance.planner import KINDS_READ

CONTROLLERS = "deployment,replicaset,statefulset,disruption,endpointslice,garbagecollector,job,ttl-after-finished"


class Crash(TrimtabError):
    pass


class Shop:
    """Use as `async with`. Workloads start on n1. The only other node that Trimtab may choose is n2, as the larger n3
    is a candidate for deletion, which kube-scheduler does not know."""

    def __init__(self, cluster, api):
        self.cluster, self._api = cluster, api
        self.endpoints = {}
        """By Service, each number of ready endpoints that it has had since `retire_n1`."""

    async def __aenter__(self):
        self.cluster.create(node("n1", cpu=100))
        self.kubelets = self.cluster.start_kubelets()
        self.cluster.start_controllers(CONTROLLERS)
        self.cluster.start_kube_scheduler()
        self._watching = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_):
        self._watching.cancel()

    async def deploy(self, *names, replicas=1, kind="Deployment", pod_spec=None, **spec):
        for name in names:
            workload = replica_set(name, replicas, kind=kind, cpu="1", **pod_spec or {})
            workload["spec"] |= spec
            self.cluster.create(
                workload, manifest("Service", name, spec={"selector": {"app": name}, "ports": [{"port": 80}]})
            )
        await until(lambda: all(self.endpoints.get(name, [0])[-1] == replicas for name in names), 60)
        await until(
            lambda: all(self.cluster.get(kind, name)["status"].get("readyReplicas") == replicas for name in names)
        )

    def retire_n1(self):
        leaving = taint("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule")
        self.cluster.create(node("n2", cpu=20), node("n3", cpu=100, taints=[leaving]))
        self.cluster.patch("Node", "n1", {"spec": {"taints": [taint("retired")]}})
        self.endpoints = {name: counts[-1:] for name, counts in self.endpoints.items()}

    def policy(self, **trimtab):
        moves = {"moveOnlyReplica": False, **trimtab.pop("moves", {})}
        return write_policy(self.cluster.folder, BY_TAINTS, {"moves": moves, "steering": {"settle": "0s"}, **trimtab})

    def pods(self, app):
        found = self.cluster.list("Pod", "default", labelSelector=f"app={app}")
        return [each for each in found if "deletionTimestamp" not in each["metadata"]]

    def nodes_of(self, app):
        return sorted(each["spec"].get("nodeName", "") for each in self.pods(app))

    def leftovers(self):
        """Timers, and pods that their controller would not have left so."""
        found = [f"Job {each['metadata']['name']}" for each in self.cluster.list("Job")]
        for meta in (each["metadata"] for each in self.cluster.list("Pod", labelSelector="app")):
            marked = any("trimtab" in key or "cost" in key for key in (*meta["labels"], *meta.get("annotations", ())))
            owners = [each["kind"] for each in meta.get("ownerReferences", ()) if each.get("controller")]
            if "deletionTimestamp" not in meta and (marked or owners not in (["ReplicaSet"], ["StatefulSet"])):
                found.append(f"Pod {meta['name']}")
        return found

    def warnings(self):
        events = [each for each in self.cluster.list("Event", "default") if each["reason"] == "SurgeFailed"]
        return [(each["regarding"]["kind"], each["regarding"]["name"], each["note"]) for each in events]

    async def cycle(self, mode, policy, before_write=lambda _method, _path, _body: None):
        """One cycle in this process. `before_write` may be a coroutine function, and may raise `Crash`, after which
        nothing more is written."""
        async with contextlib.AsyncExitStack() as stack:
            api = await stack.enter_async_context(ApiClient(load_connection(self.cluster.kubeconfig), qps=-1))
            send, crashed = api.request, []

            async def request(method, path, body=None, **more):
                if method != "GET" and not crashed and "/events" not in path and "/configmaps" not in path:
                    try:
                        if waiting := before_write(method, path, body):
                            await waiting
                    except Crash:
                        crashed.append(path)
                if method != "GET" and crashed:
                    raise Crash("crashed")
                return await send(method, path, body, **more)

            api.request = request
            loop, _ = await open_loop(stack, api, policy, mode, kinds=KINDS_READ)
            with contextlib.suppress(Crash):
                await loop.run_once()
            return bool(crashed)

    async def _watch(self):
        slices = {}
        async with self._api.stream("/apis/discovery.k8s.io/v1/endpointslices", {"watch": 1}, 600) as body:
            async for line in lines_of(body):
                event = json.loads(line)
                meta, endpoints = event["object"]["metadata"], event["object"].get("endpoints") or ()
                of_service = slices.setdefault(name := meta["labels"]["kubernetes.io/service-name"], {})
                ready = sum(each["conditions"]["ready"] for each in endpoints)
                of_service[meta["name"]] = 0 if event["type"] == "DELETED" else ready
                self.endpoints.setdefault(name, []).append(sum(of_service.values()))
