"""Random storage objects, named from small pools so that they refer to one another."""

from tests.support import storage
from tests.support.manifests import HOST, ZONE
from tests.support.storage import DRIVER, NO_PROVISIONER

ZONES = ["a", "b", "c"]
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
EBS, EBS_ZONE, IN_TREE_EBS = "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone", "kubernetes.io/aws-ebs"
TRACKED = "tracked.example.com"
CLASSES = {"local": NO_PROVISIONER, "zonal": DRIVER, "tracked": TRACKED, "legacy": IN_TREE_EBS, "eager": DRIVER}


class RandomStorage:
    def __init__(self, rng, node_names, claim_count):
        self.rng, self.node_names, self.claim_count = rng, node_names, claim_count

    def chance(self, probability):
        return self.rng.random() < probability

    def everything(self):
        numbers = range(self.claim_count)
        return [
            *map(self.storage_class, CLASSES),
            storage.csi_driver(TRACKED),
            storage.csi_driver(DRIVER, tracks_capacity=False),
            *(self.csi_node(name) for name in self.node_names if self.chance(0.85)),
            *map(self.capacity, range(8)),
            *map(self.claim, numbers),
            *(self.bound_volume(number) for number in numbers if self.chance(0.96)),
            *map(self.free_volume, numbers),
            *{made["metadata"]["name"]: made for made in (self.attachment() for _ in range(8))}.values(),
        ]

    def storage_class(self, name):
        allowed = {ZONE: self.rng.sample(ZONES, 2)} if self.chance(0.5) else None
        return storage.storage_class(name, CLASSES[name], waits=name != "eager", allowed=allowed)

    def csi_node(self, name):
        limits = {driver: self.rng.choice([None, 0, 2, 3, 5]) for driver in (DRIVER, EBS, TRACKED) if self.chance(0.8)}
        return storage.csi_node(name, limits, IN_TREE_EBS if self.chance(0.6) else None)

    def capacity(self, number):
        pick = self.rng.choice
        at = pick([None, {ZONE: pick(ZONES)}, {HOST: pick(self.node_names)}, {HOST: pick(self.node_names)}])
        more = {"maximumVolumeSize": pick(["1Gi", "3Gi"])} if self.chance(0.3) else {}
        return storage.capacity(f"room{number}", "tracked", pick(["0", "2Gi", "4Gi"]), at=at, **more)

    def attachment(self):
        return storage.attachment(f"pv{self.rng.randrange(self.claim_count)}", self.rng.choice(self.node_names))

    def claim(self, number):
        name, pick = f"claim{number}", self.rng.choice
        if self.chance(0.45):
            made = storage.claim(name, bound_to=f"pv{number}", mode=pick(["ReadWriteOnce", "ReadWriteOncePod"]))
            return made | ({"status": {"phase": "Lost"}} if self.chance(0.04) else {})
        more = {"annotations": {storage.SELECTED_NODE: pick(self.node_names)}} if self.chance(0.1) else {}
        more |= pick([*[{}] * 9, {"selector": {"matchLabels": {"tier": "fast"}}}, {"volumeMode": "Block"}])
        more |= pick([*[{}] * 20, {"mode": "ReadWriteMany"}, {"volumeName": f"pv{number}"}])
        of = pick([*["local", "local", "zonal", "tracked", "tracked", "legacy"] * 4, "eager", "absent", ""])
        return storage.claim(name, of, f"{self.rng.randint(1, 4)}Gi", **more)

    def bound_volume(self, number):
        pick = self.rng.choice
        source = pick(
            [None, None, None, {"awsElasticBlockStore": {"volumeID": f"vol-{number}"}}, {"hostPath": {"path": "/d"}}]
        )
        labels = {pick([ZONE, BETA_ZONE]): pick([*ZONES, "a__b"])} if self.chance(0.3) else None
        at = self._place()
        return storage.volume(
            f"pv{number}", at=at, labels=labels, source=source, reserved_for=f"claim{number}", phase="Bound"
        )

    def free_volume(self, number):
        """No two are of one size, since kube-scheduler chooses among equals by chance."""
        pick = self.rng.choice
        more = pick([*[{}] * 12, {"volumeMode": "Block"}, {"phase": "Released"}, {"reserved_for": f"claim{number}"}])
        size, labels = f"{self.rng.randint(1, 4) * 1024 + number}Mi", {"tier": pick(["fast", "slow"])}
        at = self._place() if self.chance(0.2) else {HOST: [pick(self.node_names)]}
        return storage.volume(f"free{number}", pick(["local", "local", "zonal"]), size, at=at, labels=labels, **more)

    def pod_volumes(self):
        numbers = self.rng.sample(range(self.claim_count + 1), self.rng.choice([0, 1, 1, 1, 2, 2, 3]))
        volumes = storage.using(*(f"claim{number}" for number in numbers))
        if not volumes:
            volumes.append({"name": "disk", **self._disk()})
        if self.chance(0.12):
            volumes.append(storage.ephemeral("scratch", self.rng.choice(["local", "zonal", "tracked"])))
        return volumes

    def _disk(self):
        name, shared = self.rng.choice("xy"), {"readOnly": self.chance(0.5)}
        monitors = self.rng.sample(["m1", "m2", "m3"], self.rng.randint(1, 2))
        return self.rng.choice(
            [
                {"awsElasticBlockStore": {"volumeID": f"vol-{name}", **shared}},
                {"gcePersistentDisk": {"pdName": name, **shared}},
                {"iscsi": {"targetPortal": "portal", "iqn": f"iqn.2020-01.com.example:{name}", "lun": 0, **shared}},
                {"rbd": {"monitors": monitors, "image": name, **shared}},
                {"csi": {"driver": DRIVER}},
            ]
        )

    def _place(self):
        pick = self.rng.choice
        return pick(
            [None, None, {ZONE: self.rng.sample(ZONES, 2)}, {ZONE: [pick(ZONES)]}, {HOST: [pick(self.node_names)]}]
        )
