"""What one test does with a control plane. Every call blocks, so it suits plain and async tests alike."""

import contextlib
import itertools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

from tests.support.control_plane import Refused
from tests.support.kubelets import Kubelets
from tests.support.processes import Process
from tests.support.waiting import eventually

_RBAC = "rbac.authorization.k8s.io"
_SERVING_COMMANDS = ("scheduler", "descheduler", "run", "node-lifecycle")
_SERVERS_REPORTER = "ipallocator-repair-controller"
_numbers = itertools.count(1)


def rule(verbs, resources, group=""):
    """An RBAC rule from words, as in `rule("get list watch", "pods nodes")`."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


class Cluster:
    """Objects are manifest dicts. Kinds go by name, and `Event` is that of events.k8s.io."""

    def __init__(self, plane, folder):
        self.plane, self.folder = plane, folder
        self.url, self.kubeconfig, self.call = plane.url, plane.kubeconfig, plane.call
        self.processes = []
        self._resources = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()
        for process in self.processes:  # pytest shows this only for a test that failed
            print(f"--- {process.log_path}\n{process.log()[-4000:]}")

    def create(self, *manifests):
        """Create them in order, each with its status. Returns the stored object, or a list for several."""
        made = [self._create(manifest) for manifest in manifests]
        return made[0] if len(made) == 1 else made

    def create_all(self, manifests):
        """Create many, in any order."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self._create, manifests))

    def get(self, kind, name, namespace="default"):
        """The object, or None."""
        try:
            return self.call("GET", self.path(kind, namespace, name))
        except Refused as refusal:
            if refusal.status != 404:
                raise
        return None

    def list(self, kind, namespace=None, **query):
        """`query` may hold labelSelector and fieldSelector. It leaves out the API server's events about itself."""
        answer = self.call("GET", f"{self.path(kind, namespace)}?{urlencode(query)}")
        items = (each for each in answer["items"] if each.get("reportingController") != _SERVERS_REPORTER)
        return [{"apiVersion": answer["apiVersion"], "kind": kind, **item} for item in items]

    def patch(self, kind, name, changes, namespace="default"):
        """A merge patch. Its `status` goes to the status subresource."""
        path, merge = self.path(kind, namespace, name), "application/merge-patch+json"
        if rest := {key: value for key, value in changes.items() if key != "status"}:
            patched = self.call("PATCH", path, rest, merge)
        if "status" in changes:
            patched = self.call("PATCH", f"{path}/status", {"status": changes["status"]}, merge)
        return patched

    def delete(self, kind, name, namespace="default", grace_seconds=0):
        """At once, unless `grace_seconds` is a number above 0, or None for the object's own."""
        return self.call("DELETE", self.path(kind, namespace, name), {"gracePeriodSeconds": grace_seconds})

    def placements(self, namespace="default"):
        """The node of each pod that is not terminating, by name; None for a pod without one."""
        pods = [pod for pod in self.list("Pod", namespace) if "deletionTimestamp" not in pod["metadata"]]
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}

    def path(self, kind, namespace=None, name=None, api_version=None):
        prefix, resource = self._resource(kind, api_version)
        scope = f"namespaces/{namespace}" if namespace and resource["namespaced"] else None
        return "/".join(part for part in (prefix, scope, resource["name"], name) if part)

    def token_for(self, account, namespace="default"):
        """A new token of an existing service account."""
        path = self.path("ServiceAccount", namespace, account)
        return self.call("POST", f"{path}/token", {"spec": {}})["status"]["token"]

    def kubeconfig_of(self, account, namespace="default"):
        user = {"token": self.token_for(account, namespace)}
        return self.plane.write_kubeconfig(self.folder / f"{account}.kubeconfig", user)

    def kubeconfig_with(self, *rules):
        """The kubeconfig of a new service account that may do, in all namespaces, just what the rules say."""
        name = f"account-{next(_numbers)}"
        named, rbac = {"metadata": {"name": name}}, {"apiVersion": f"{_RBAC}/v1"}
        subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
        role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
        self.create(
            {"apiVersion": "v1", "kind": "ServiceAccount", **named},
            {**rbac, "kind": "ClusterRole", **named, "rules": list(rules)},
            {**rbac, "kind": "ClusterRoleBinding", **named, "subjects": [subject], "roleRef": role},
        )
        if rules:
            eventually(lambda: self._allows(f"system:serviceaccount:default:{name}", rules[0]))
        return self.kubeconfig_of(name)

    def start(self, name, command, env=None):
        """Run any program until the test ends. The result is a Popen with `log_path`, `log()` and `wait_for_log`."""
        process = Process(command, self.folder / f"{name}-{next(_numbers)}.log", env)
        self._cleanup.callback(process.destroy)
        self.processes.append(process)
        return process

    def start_controllers(self, names, *flags):
        """kube-controller-manager with `names`, such as "replicaset,disruption"."""
        names = names if isinstance(names, str) else ",".join(names)
        command = [self.plane.binaries / "kube-controller-manager", f"--kubeconfig={self.kubeconfig}"]
        command += ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=2000", "--kube-api-burst=2000"]
        return self.start("kube-controller-manager", [*command, f"--controllers={names}", *flags])

    def start_kube_scheduler(self, config=None, *flags):
        """`config` holds fields of KubeSchedulerConfiguration. Leader election is off unless it says otherwise."""
        program = self.plane.binaries / "kube-scheduler"
        path = self.scheduler_config(**(config or {}))
        return self.start("kube-scheduler", [program, f"--config={path}", "--secure-port=0", *flags])

    def scheduler_config(self, **fields):
        """The path of a KubeSchedulerConfiguration that connects to this cluster."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
        }
        path = self.folder / f"scheduler-{next(_numbers)}.json"
        path.write_text(json.dumps(config | fields))
        return path

    def start_trimtab(self, *args, env=None):
        """The installed command, with KUBECONFIG set to this cluster. It serves only if asked, and on loopback."""
        if args[0] in _SERVING_COMMANDS:  # of two flags, the later wins
            args = (args[0], "--secure-port=0", "--bind-address=127.0.0.1", *args[1:])
        env = {**os.environ, "KUBECONFIG": str(self.kubeconfig), "PYTHONUNBUFFERED": "1", **(env or {})}
        return self.start("trimtab", [Path(sys.executable).with_name("trimtab"), *args], env)

    def start_kubelets(self, start_delay=0.0, stop_delay=0.0):
        kubelets = Kubelets(self.plane, start_delay, stop_delay)
        self._cleanup.callback(kubelets.stop)
        return kubelets

    def _create(self, manifest):
        kind, version, meta = manifest["kind"], manifest["apiVersion"], manifest["metadata"]
        path = self.path(kind, meta.get("namespace", "default"), api_version=version)
        made = self._post(path, manifest)
        if manifest.get("status") and kind != "Node":  # only a node keeps the status that it is created with
            status = manifest["status"]
            if kind == "PodDisruptionBudget":  # the eviction API distrusts a status of an older generation
                status = {"observedGeneration": made["metadata"]["generation"], **status}
            own = f"{path}/{made['metadata']['name']}/status"
            made = self.call("PATCH", own, {"status": status}, "application/merge-patch+json")
        return made

    def _post(self, path, manifest):
        """Admission learns of a new PriorityClass a moment after its creation."""
        for _ in range(40):
            try:
                return self.call("POST", path, manifest)
            except Refused as refusal:
                if "no PriorityClass" not in str(refusal):
                    raise
                time.sleep(0.05)
        return self.call("POST", path, manifest)

    def _resource(self, kind, api_version):
        if (kind, api_version) not in self._resources:  # a custom resource takes a moment to be served
            found = eventually(lambda: self._discover(kind, api_version), 10, f"the kind {kind} to be served")
            self._resources[kind, api_version] = found
        return self._resources[kind, api_version]

    def _discover(self, kind, api_version):
        for version in [api_version] if api_version else self._versions(kind):
            prefix = f"/apis/{version}" if "/" in version else f"/api/{version}"
            with contextlib.suppress(Refused):
                for resource in self.call("GET", prefix)["resources"]:
                    if resource["kind"] == kind and "/" not in resource["name"]:
                        return prefix, resource
        return None

    def _versions(self, kind):
        if kind != "Event":
            yield "v1"
        for group in self.call("GET", "/apis")["groups"]:
            yield group["preferredVersion"]["groupVersion"]

    def _allows(self, user, rule):
        resource, _, subresource = rule["resources"][0].partition("/")
        attributes = {"verb": rule["verbs"][0], "group": rule["apiGroups"][0], "resource": resource}
        attributes |= {"subresource": subresource, "name": rule.get("resourceNames", [""])[0]}
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        return self.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]
