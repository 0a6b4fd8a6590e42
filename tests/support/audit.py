"""Checks, at every change to a pod, what must never happen."""

import contextlib
import http.client
import json
import socket
import threading
import time
from collections import Counter

from tests.support.control_plane import Refused


def millicores(pod):
    cpu = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]
    return int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu)


def is_healthy(pod):
    ready = any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]


class Audit:
    """Use as `with`. It shares no code with Trimtab, and reads the API server directly.

    Every node has `capacity` millicores. `floors` gives, by the label `app`, the Ready pods that a budget promises.
    """

    def __init__(self, plane, capacity, floors):
        self.pods, self.violations = {}, []
        self.checks = self.bindings = self.evictions = 0
        self._plane, self._capacity, self._floors = plane, capacity, floors
        self._stopped, self._socket = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        while self._thread.is_alive():
            with contextlib.suppress(OSError, AttributeError):
                self._socket.shutdown(socket.SHUT_RDWR)
            time.sleep(0.01)

    def used(self):
        """By node. A terminating pod still holds its room."""
        used = Counter()
        for pod in list(self.pods.values()):
            if node := pod["spec"].get("nodeName"):
                used[node] += millicores(pod)
        return used

    def _run(self):
        while not self._stopped.wait(0.05):
            with contextlib.suppress(OSError, http.client.HTTPException, ValueError, Refused):
                self._follow()
        self._plane.hang_up()

    def _follow(self):
        listed = self._plane.call("GET", "/api/v1/pods")
        self.pods = {pod["metadata"]["uid"]: pod for pod in listed["items"]}
        self._check()
        path = f"/api/v1/pods?watch=1&resourceVersion={listed['metadata']['resourceVersion']}"
        with contextlib.closing(self._plane.connect()) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._plane.token}"})
            self._socket = connection.sock
            for line in connection.getresponse():
                if (event := json.loads(line)).get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                    return
                self._apply(event["type"], event["object"])
                self._check()

    def _apply(self, change, pod):
        uid = pod["metadata"]["uid"]
        if old := self.pods.get(uid):
            self.bindings += "nodeName" in pod["spec"] and "nodeName" not in old["spec"]
            self.evictions += _is_evicted(pod) and not _is_evicted(old)
        if change == "DELETED":
            self.pods.pop(uid, None)
        else:
            self.pods[uid] = pod

    def _check(self):
        self.checks += 1
        for node, used in self.used().items():
            if used > self._capacity:
                self.violations.append(f"{node} is over-committed at {used}m")
        healthy = Counter(pod["metadata"].get("labels", {}).get("app") for pod in self.pods.values() if is_healthy(pod))
        for app, floor in self._floors.items():
            if healthy[app] < floor:
                self.violations.append(f"the budget of {app} is broken at {healthy[app]} Ready pods")


def _is_evicted(pod):
    return any(each.get("reason") == "EvictionByEvictionAPI" for each in pod["status"].get("conditions", []))
