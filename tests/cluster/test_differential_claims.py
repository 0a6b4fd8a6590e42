"""The writes that VolumeBinding asks for, against the real API server and volume controller."""

import pytest

from tests.support.control_plane import Refused
from tests.support.engine import scheduler_for, state_of
from tests.support.manifests import HOST, node, pod
from tests.support.storage import NO_PROVISIONER, SELECTED_NODE, claim, storage_class, using, volume
from tests.support.waiting import eventually
from trimtab.placement.plugins.volume_binding import VolumeBindingFailed, binding_progress


def dump(cluster):
    kinds = ("Node", "Pod", "StorageClass", "PersistentVolume", "PersistentVolumeClaim")
    return [obj for kind in kinds for obj in cluster.list(kind)]


def decide(cluster, *manifests):
    cluster.create_all([node("a"), node("b"), pod("p", volumes=using("data")), *manifests])
    scheduler = scheduler_for(dump(cluster))
    return scheduler.decide(scheduler.state.pods["default/p"], 0)


def write(cluster, binding):
    (change,) = binding.claims
    cluster.patch(type(change.before).__name__, change.before.name, change.patch)


def progress(cluster, binding):
    return binding_progress(state_of(dump(cluster)), binding.pod, binding.node)


LOCAL = [storage_class("local", NO_PROVISIONER), claim("data", "local"), volume("pv", "local", at={HOST: ["b"]})]


def test_the_volume_controller_completes_a_reservation(cluster):
    binding = decide(cluster, *LOCAL)
    write(cluster, binding)
    assert (binding.node, progress(cluster, binding)) == ("b", False)
    cluster.start_controllers("persistentvolume-binder-controller")
    eventually(lambda: progress(cluster, binding))
    assert cluster.get("PersistentVolumeClaim", "data")["spec"]["volumeName"] == "pv"


def test_a_volume_that_was_taken_meanwhile_is_not_overwritten(cluster):
    binding = decide(cluster, *LOCAL)
    cluster.patch("PersistentVolume", "pv", {"spec": {"claimRef": {"namespace": "default", "name": "rival"}}})
    with pytest.raises(Refused, match="409"):
        write(cluster, binding)


def test_a_provisioner_that_gives_up_fails_the_binding(cluster):
    binding = decide(cluster, storage_class("fast"), claim("data", "fast"))
    write(cluster, binding)
    assert progress(cluster, binding) is False
    cluster.patch("PersistentVolumeClaim", "data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    with pytest.raises(VolumeBindingFailed, match="provisioner gave up"):
        progress(cluster, binding)
