"""Random nodes, pods and profiles that between them reach every plugin."""

from tests.support.engine import with_args
from tests.support.manifests import HOST, ZONE, manifest, node, on_nodes, pod, replica_set, selecting, taint
from tests.support.random_storage import BETA_ZONE, EBS_ZONE, ZONES, RandomStorage

APPS, NAMESPACES = ["web", "db", "cache", "batch"], ["default", "blue", "green"]
GPU, HUGE_PAGES = "example.com/gpu", "hugepages-2Mi"
IMAGES = {"example.com/small:1": 40 * 2**20, "example.com/big:latest": 900 * 2**20, "example.com/huge:2": 3 * 2**30}
TAINTS = [
    taint("dedicated", value="db"),
    taint("spot", "PreferNoSchedule"),
    taint("old", "PreferNoSchedule", "yes"),
    taint("draining", "NoExecute"),
    *(taint(f"node.kubernetes.io/{kind}-pressure") for kind in ("memory", "disk", "pid")),
]
RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "sandbox"},
    "handler": "sandbox",
    "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}},
}
_REQUIRED, _PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))


class RandomCluster:
    def __init__(self, rng, node_count, claim_count):
        self.rng, self.node_names = rng, [f"n{number}" for number in range(node_count)]
        self.storage = RandomStorage(rng, self.node_names, claim_count)
        self.pick, self.chance = rng.choice, self.storage.chance

    def profiles(self):
        """The default one, and one for each scoring strategy with other arguments changed too."""
        weighted = [{"name": name, "weight": self.rng.randint(1, 5)} for name in ("cpu", "memory", GPU, HUGE_PAGES)]
        shape = [{"utilization": at, "score": self.rng.randint(0, 10)} for at in (5, self.rng.randint(20, 70), 90)]
        ratio = {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": shape}}
        constraints = [
            {"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"},
            {"maxSkew": 1, "topologyKey": self.pick([HOST, "rack"]), "whenUnsatisfiable": "ScheduleAnyway"},
        ]
        added = (
            on_nodes("rack", "r0", operator="NotIn")["nodeAffinity"] | on_nodes(ZONE, "a", weight=30)["nodeAffinity"]
        )
        arguments = {
            "default-scheduler": {},
            "packing": with_args(
                NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated", "resources": weighted}},
                NodeAffinity={"addedAffinity": added},
                InterPodAffinity={"hardPodAffinityWeight": self.pick([0, 7, 100])},
            ),
            "shaped": with_args(
                NodeResourcesFit={"scoringStrategy": {**ratio, "resources": weighted}},
                PodTopologySpread={"defaultingType": "List", "defaultConstraints": constraints},
                NodeResourcesBalancedAllocation={"resources": [{"name": name} for name in ("cpu", "memory", GPU)]},
            ),
            "lenient": with_args(
                NodeResourcesFit={
                    "ignoredResourceGroups": ["example.com"],
                    "scoringStrategy": {
                        "type": "LeastAllocated",
                        "resources": [*weighted, {"name": "ephemeral-storage"}],
                    },
                },
                InterPodAffinity={"ignorePreferredTermsOfExistingPods": True},
            )
            | {"plugins": {"score": {"enabled": [{"name": "ImageLocality", "weight": 4}]}}},
        }
        return [{"schedulerName": name, **profile} for name, profile in arguments.items()]

    def namespace(self, name):
        return manifest("Namespace", name, labels={"team": self.pick("xy")})

    def service(self, name):
        selector = self.pick([{"app": self.pick(APPS)}, {"version": "1"}])
        return manifest("Service", name, spec={"selector": selector, "clusterIP": "None"})

    def workload(self, app):
        return replica_set(app, kind="StatefulSet" if app == "db" else "ReplicaSet")

    def node(self, name):
        zone, pick = self.pick(ZONES), self.pick
        labels = {ZONE: zone, EBS_ZONE: zone, "rack": f"r{self.rng.randrange(4)}", "cores": str(pick([2, 8, 32]))}
        labels = {key: value for key, value in labels.items() if self.chance(0.88)}
        labels |= {ZONE: ""} if self.chance(0.12) else {}
        labels |= {BETA_ZONE: pick(ZONES)} if self.chance(0.15) else {}
        extra = {GPU: pick(["2", "8"]), HUGE_PAGES: "256Mi", "ephemeral-storage": "20Gi", "pods": pick(["8", "30"])}
        made = node(
            name,
            pick(["3900m", "8", "16", "32"]),
            pick(["7777Mi", "16Gi", "64G"]),
            labels=labels,
            extra={key: value for key, value in extra.items() if self.chance(0.6)},
            taints=[each for each in TAINTS if self.chance(0.25 if "Prefer" in each["effect"] else 0.04)],
            unschedulable=self.chance(0.06),
        )
        made["status"]["images"] = [
            {"names": [name], "sizeBytes": size // pick([1, 2])} for name, size in IMAGES.items() if self.chance(0.4)
        ]
        return made

    def pod(self, name, on=None):
        app, with_volumes = self.pick(APPS), self.chance(0.2 if on else 0.35)
        namespace = "default" if with_volumes or self.chance(0.6) else self.pick(NAMESPACES)
        spec = self._sizes() | self._constraints(0.4 if on or with_volumes else 1)
        spec |= {"volumes": self.storage.pod_volumes()} if with_volumes else {}
        spec["schedulerName"] = self.pick(["default-scheduler", "default-scheduler", "packing", "shaped", "lenient"])
        owner = self.workload(app) if self.chance(0.5) else None
        made = pod(
            name, on=on, owner=owner, namespace=namespace, labels={"app": app, "version": self.pick("12")}, **spec
        )
        if on and self.chance(0.2):
            made["status"] = self._resizing(spec)
        elif on and self.chance(0.06):
            made["status"] = {"phase": "Succeeded"}
        return made

    def _sizes(self):
        spec = {"containers": [self._container(f"c{number}") for number in range(self.pick([1, 1, 2]))]}
        if self.chance(0.3):
            policies = [self.pick([{}, {"restartPolicy": "Always"}]) for _ in range(self.rng.randint(1, 3))]
            spec["initContainers"] = [self._container(f"i{number}") | each for number, each in enumerate(policies)]
        if self.chance(0.15):
            spec |= {"runtimeClassName": "sandbox", "overhead": RUNTIME_CLASS["overhead"]["podFixed"]}
        if self.chance(0.12):
            for container in (*spec["containers"], *spec.get("initContainers", ())):
                container["resources"] = self.pick([{}, {"requests": {"cpu": "50m"}}, {"requests": {"memory": "9Mi"}}])
            spec["resources"] = {
                "requests": self.pick([{"cpu": "1"}, {"memory": "1Gi"}, {"cpu": "2", "memory": "2Gi"}])
            }
        return spec

    def _container(self, name):
        pick = self.pick
        requests = {"cpu": pick(["0", "10m", "250m", "333m", "1"]), "memory": pick(["64Mi", "300M", "1Gi"])}
        requests = {key: value for key, value in requests.items() if self.chance(0.8)}
        requests |= pick([*[{}] * 30, {"cpu": "6"}, {"memory": "20Gi"}, {"ephemeral-storage": "6Gi"}])
        limits = pick([*[{}] * 12, {GPU: pick("123")}, {HUGE_PAGES: "100Mi", "memory": "20Gi"}]) if requests else {}
        made = {"name": name, "image": pick([*IMAGES, "example.com/big", "example.com/rare:1"])}
        if self.chance(0.08):
            port = {"containerPort": 80, "hostPort": 8000 + int(name[1]), "protocol": pick(["TCP", "TCP", "UDP"])}
            made["ports"] = [port | pick([{}, {"hostIP": "192.0.2.1"}, {"hostIP": "192.0.2.2"}])]
        return made | {"resources": {"requests": requests, "limits": limits}}

    def _resizing(self, spec):
        def status_of(container):
            actual, allocated = ({"cpu": self.pick(["5m", "700m", "2"]), "memory": "128Mi"} for _ in range(2))
            return {"name": container["name"], "resources": {"requests": actual}, "allocatedResources": allocated}

        pending = {"type": "PodResizePending", "status": "True", "reason": self.pick(["Deferred", "Infeasible"])}
        return {
            "phase": "Running",
            "conditions": [pending] if self.chance(0.6) else [],
            "containerStatuses": [status_of(each) for each in spec["containers"]],
            "initContainerStatuses": [status_of(each) for each in spec.get("initContainers", ())],
        }

    def _constraints(self, likelihood):
        def some(probability, make):
            return [make() for _ in range(self.pick([1, 1, 2]))] if self.chance(probability * likelihood) else []

        def weighted(field, make):
            return some(0.25, lambda: {"weight": self.rng.randint(1, 100), field: make()})

        affinity = {"nodeAffinity": {_PREFERRED: weighted("preference", self._node_term)}}
        if terms := some(0.2, self._node_term) or some(0.06, self._name_term):
            affinity["nodeAffinity"][_REQUIRED] = {"nodeSelectorTerms": terms}
        for kind in ("podAffinity", "podAntiAffinity"):
            affinity[kind] = {
                _REQUIRED: some(0.1, self._pod_term),
                _PREFERRED: weighted("podAffinityTerm", self._pod_term),
            }
        spreads = {(each["topologyKey"], each["whenUnsatisfiable"]): each for each in some(0.35, self._spread)}
        return {
            "affinity": affinity,
            "nodeSelector": {ZONE: self.pick(ZONES)} if self.chance(0.08) else {},
            "tolerations": some(0.4, self._toleration),
            "topologySpreadConstraints": list(spreads.values()),
        }

    def _toleration(self):
        chosen = self.pick([*TAINTS, taint("node.kubernetes.io/unschedulable")])
        return self.pick([chosen, {"key": chosen["key"], "operator": "Exists"}, {"operator": "Exists"}])

    def _node_term(self):
        key, operator, values = self.pick(
            [
                (ZONE, self.pick(["In", "NotIn"]), self.rng.sample(ZONES, self.pick([1, 2]))),
                ("rack", self.pick(["Exists", "DoesNotExist"]), []),
                ("cores", self.pick(["Gt", "Lt"]), ["8"]),
            ]
        )
        return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}

    def _name_term(self):
        def field():
            operator, name = self.pick(["In", "In", "NotIn"]), self.pick([*self.node_names, "absent"])
            return {"key": "metadata.name", "operator": operator, "values": [name]}

        return {"matchFields": [field() for _ in range(self.pick([1, 1, 2]))]}

    def _pod_selector(self):
        others = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": self.rng.sample(APPS, 3)}]}
        selector = self.pick([*[selecting(app) for app in APPS] * 3, selecting("absent"), others, {}, None])
        keys = {"matchLabelKeys": ["version"]} if selector is not None and self.chance(0.25) else {}
        return {"labelSelector": selector, **keys}

    def _pod_term(self):
        by_label = {"namespaceSelector": {"matchLabels": {"team": self.pick("xy")}}}
        scope = self.pick(
            [{}, {}, {}, by_label, {"namespaceSelector": {}}, {"namespaces": self.rng.sample(NAMESPACES, 2)}]
        )
        return {"topologyKey": self.pick([HOST, HOST, ZONE, "rack"]), **self._pod_selector(), **scope}

    def _spread(self):
        when, key = self.pick(["DoNotSchedule", "ScheduleAnyway"]), self.pick([HOST, ZONE, "rack"])
        made = {
            "maxSkew": self.pick([1, 1, 2, 4]),
            "topologyKey": key,
            "whenUnsatisfiable": when,
            **self._pod_selector(),
        }
        made |= {"minDomains": self.pick([2, 4, 20])} if when == "DoNotSchedule" and self.chance(0.3) else {}
        policies = ("nodeAffinityPolicy", "nodeTaintsPolicy")
        return made | {policy: self.pick(["Honor", "Ignore"]) for policy in policies if self.chance(0.4)}
