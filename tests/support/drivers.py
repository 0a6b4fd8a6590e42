"""The executor under each of its two drivers, behind one interface. The test plays controllers and kubelets."""

import asyncio
import contextlib
import itertools
import json
import math
import time
from collections import defaultdict
from random import Random

from msgspec.structs import replace

from tests.support.descheduling import history_configmap
from tests.support.engine import scheduler_config, state_of
from tests.support.manifests import READY, decode, timestamp
from tests.support.waiting import until
from trimtab.clock import Clock
from trimtab.controllers.cache import ClusterCache
from trimtab.controllers.descheduling.driver import Driver
from trimtab.controllers.descheduling.holds import POLICY_NAME
from trimtab.controllers.descheduling.observer import Observer
from trimtab.controllers.descheduling.store import MoveStore
from trimtab.kube import pods
from trimtab.kube.errors import ApiError
from trimtab.kube.events import EventRecorder
from trimtab.objects.pod import Pod
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.execution.commands import Evict, Reserve, Resync
from trimtab.rebalance.execution.executor import Executor
from trimtab.rebalance.history import decode_history, encode_history
from trimtab.rebalance.landing.steering import is_tainted
from trimtab.rebalance.planner import KINDS_READ, plan_evictions
from trimtab.rebalance.recheck import Recheck
from trimtab.simulation.clock import SimulatedClock
from trimtab.simulation.copies import SimulatedCopies
from trimtab.simulation.demand import TrueLoad
from trimtab.simulation.driver import ControlPlane, SimulatedDriver
from trimtab.simulation.holds import BindingHolds
from trimtab.simulation.lifecycle import Lifecycle, Timing
from trimtab.simulation.score import Scorer
from trimtab.workloads.surge import COPY, FORMER_COST


class _Harness:
    def __init__(self, policy, mode):
        self.policy, self.mode = policy, mode
        self.phases, self.sent, self.causes = defaultdict(list), [], {}
        """By pod name, the phases entered; the evictions sent; by pod name, why it was skipped."""

    def plan(self):
        scheduler = Scheduler(self.state.fork().build(), scheduler_config())
        return plan_evictions(scheduler, self.policy, {}, self.executor.history, self.now(), self.mode)

    @property
    def leftovers(self):
        """Tainted nodes, holds of both kinds, placeholders, copies and deletion costs."""
        placeholders = (key for key in self.state.pods if key.endswith("+"))
        marked = (each.key for each in self.active_pods if COPY in each.labels or FORMER_COST in each.annotations)
        tainted = (node.name for node in self.state.nodes if is_tainted(node))
        return [*tainted, *self.state.holds, *placeholders, *marked, *self.binding_holds]

    @property
    def active_pods(self):
        return [each for each in self.state.pods.values() if not (each.terminating or each.synthetic)]

    def _record(self, executor):
        self.executor, step = executor, executor.step

        def recording(*arguments, **keywords):
            done = step(*arguments, **keywords)
            self.sent += [each.eviction for each in done.commands if isinstance(each, Evict)]
            for _, move, blocked in done.transitions:
                name = move.pod.partition("/")[2]
                self.phases[name].append(move.phase.value)
                self.causes |= {name: blocked.cause.value} if blocked else {}
            self.wake_at = done.wake_at
            return done

        executor.step = recording


def _nothing(*_):
    pass


class _DriverWithPlaceholders(SimulatedDriver):
    """The simulator binds a replacement at once, and so needs none. A test takes its time."""

    def _apply(self, command):
        return self._room.carry_out(command) if isinstance(command, Reserve) else super()._apply(command)


class Simulated(_Harness):
    async def open(self, manifests):
        self._clock, self.state, self._uids = SimulatedClock(time.time()), state_of([]), itertools.count()
        never = Timing(grace=math.inf, startup=math.inf)
        lifecycle = Lifecycle(self.state, TrueLoad(), self._clock, never, Random(0), _nothing)
        self._plane = ControlPlane(
            evict=lambda each: self.state.put(each.pod.stopping()),
            schedule=_nothing,
            holds=BindingHolds(self._clock, _nothing),
            copies=SimulatedCopies(self.state, lifecycle, self._clock, _nothing),
        )
        await self.create(*manifests)
        await self.restart(None)

    @property
    def binding_holds(self):
        return self._plane.holds.in_force

    async def bind(self, pod, node):
        if admitted := self._plane.holds.admit(pod, node):
            self.state.put(pod.on(node))
        return admitted

    async def make_ready(self, pod):
        self.state.put(replace(pod, phase="Running", ready=True))

    async def restart(self, history):
        for key in [key for key in self.state.pods if key.endswith("+")]:
            self.state.remove(self.state.pods[key])
        self.state.holds.clear()
        self.state.promised.clear()
        scheduler = Scheduler(self.state, scheduler_config())
        scorer = Scorer(self.state, TrueLoad(), {})
        self._driver = _DriverWithPlaceholders(scheduler, self.policy, self.mode, self._clock, self._plane, scorer)
        self._record(self._driver.executor)
        self.executor.load(history and decode_history(encode_history(history)))
        self._driver.sweep()

    def now(self):
        return self._clock.now

    async def create(self, *manifests):
        for each in manifests:
            meta = {"uid": f"{next(self._uids)}"} if each["kind"] == "Pod" else {}
            meta["creationTimestamp"] = timestamp(self.now())
            self.state.put(decode(each | {"metadata": each["metadata"] | meta}))

    async def update(self, manifest):
        old, new = self.state.get(type(new := decode(manifest)), new.key), manifest["metadata"]
        self.state.put(
            decode(manifest | {"metadata": new | {"uid": old.uid, "creationTimestamp": timestamp(self.now())}})
        )

    async def delete(self, name, grace=0):
        pod = self.state.pods[f"default/{name}"]
        self.state.put(pod.stopping()) if grace else self.state.remove(pod)

    async def start(self, plan):
        self._driver.start(plan)

    async def settle(self, seconds=0, within=1):
        """Lets that time pass, and then as little as the executor needs to come to rest."""
        self._clock.move_to(self.now() + seconds)
        self._driver.resync()
        while self.wake_at < self.now() + within:
            self._clock.move_to(self.wake_at)
            self._driver.resync()


class _SkippingClock(Clock):
    ahead = 0.0

    def now(self):
        return super().now() + self.ahead


class Live(_Harness):
    def __init__(self, policy, mode, cluster, api, stack):
        super().__init__(policy, mode)
        self._cluster, self._api, self._stack = cluster, api, stack
        self._clock, self._owners, self._driver = _SkippingClock(), {}, None

    async def open(self, manifests):
        await self.create(*manifests)
        self._events = await self._stack.enter_async_context(EventRecorder(self._api, "test"))
        self._stack.callback(self._crash)
        await self.restart(None)

    @property
    def binding_holds(self):
        policy = self._cluster.get("ValidatingAdmissionPolicy", POLICY_NAME)
        holds = json.loads(policy["spec"]["variables"][0]["expression"]) if policy else []
        return [each for each in holds if each["until"] > timestamp(self.now())]

    async def bind(self, pod, node):
        try:
            await pods.bind(self._api, pod, node)
        except ApiError as error:
            if "Trimtab holds this pod" in error.message:
                return False
            raise
        await self._await_version(self._cluster.get("Pod", pod.name))
        return True

    async def make_ready(self, pod):
        await self._await_version(self._cluster.patch("Pod", pod.name, {"status": READY}))

    async def restart(self, history):
        self._crash()
        if history:
            with contextlib.suppress(Exception):
                self._cluster.delete("ConfigMap", "trimtab-history")
            self._cluster.create(history_configmap(**{"history.json": encode_history(history).decode()}))
        self._cache = cache = ClusterCache(self._api, [kind for kind in KINDS_READ if kind.__name__ in _KINDS])
        cache.clock, self.state = self._clock, cache.state
        self._tasks = [asyncio.create_task(cache.run())]
        await cache.synced.wait()
        self._record(Executor(Scheduler(self.state, scheduler_config()), self.policy.settings))
        store = MoveStore(self._api, "default", "trimtab-history")
        self._driver = Driver(
            self._api, cache, self._events, self.executor, lambda: self.policy, Observer(), store=store
        )
        await self._driver.__aenter__()
        await self._driver.sweep()
        await self._driver.load()
        await self._driver.catch_up()

    def _crash(self):
        for task in (self._driver._stepping, *self._driver._calls, *self._tasks) if self._driver else ():
            task.cancel()

    def now(self):
        return self._clock.now()

    async def create(self, *manifests):
        for each in manifests:
            for reference in each["metadata"].get("ownerReferences", ()):
                reference["uid"] = self._owners.get((reference["kind"], reference["name"]), reference["uid"])
            made = self._cluster.create(each)
            if each["kind"] in _KINDS:
                self._owners[each["kind"], made["metadata"]["name"]] = made["metadata"]["uid"]
            await self._await_version(made)

    async def update(self, manifest):
        changes = {"spec": manifest["spec"]} if manifest["kind"] == "Node" else {"status": manifest["status"]}
        await self._await_version(self._cluster.patch(manifest["kind"], manifest["metadata"]["name"], changes))

    async def delete(self, name, grace=0):
        self._cluster.delete("Pod", name, grace_seconds=grace)
        key = f"default/{name}"
        await until(lambda: self.state.pods[key].terminating if grace else key not in self.state.pods)

    async def _await_version(self, served):
        obj = decode(served)
        if self._driver:
            await until(
                lambda: (
                    (seen := self._cache.served(type(obj), obj.key))
                    and int(seen.resource_version) >= int(obj.resource_version)
                )
            )

    async def start(self, plan):
        recheck = Recheck(
            Scheduler(self.state, scheduler_config()), self.policy, self.mode, lambda: self.executor.history, ()
        )
        self._tasks.append(asyncio.create_task(self._driver.carry_out(plan, recheck)))
        await asyncio.sleep(0)

    async def settle(self, seconds=0):
        self._clock.ahead += seconds
        while True:
            was_current = self._is_current()
            self._driver._post(Resync())
            await until(lambda: not (self._driver._events or self._driver._calls) and self.wake_at >= self.now() + 1)
            if was_current and self._is_current():  # the driver's own writes come back by the watch
                return
            await asyncio.sleep(0.01)

    def _is_current(self):
        served = {each["metadata"]["resourceVersion"] for each in self._cluster.list("Pod")}
        return served == {
            each.resource_version for key in self.state.pods if (each := self._cache.served(Pod, key))
        } - {""}


_KINDS = ("Deployment", "ReplicaSet", "PodDisruptionBudget")
