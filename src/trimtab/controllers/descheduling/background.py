"""Evictions that a webhook answers with "later" and then carries out itself, as KubeVirt's live migration does."""

from trimtab.controllers.cache import ClusterCache
from trimtab.objects.pod import Pod
from trimtab.workloads.virtual_machines import IN_PROGRESS, REQUEST_ONLY

ASSUMED_SECONDS = 600.0
"""How long a request counts while its pod does not have the IN_PROGRESS annotation."""


class BackgroundEvictions:
    def __init__(self, cache: ClusterCache, *, enabled: bool) -> None:
        self._state, self._clock, self._enabled = cache.state, cache.clock, enabled
        self._assumed_until: dict[str, float] = {}
        if enabled:
            cache.listen(self._changed)

    def allowed_for(self, pod: Pod) -> bool:
        return self._enabled and REQUEST_ONLY in pod.annotations and not pod.finished

    def assume(self, pod: Pod) -> None:
        self._assumed_until[pod.uid] = self._clock.monotonic() + ASSUMED_SECONDS

    def includes(self, pod: Pod) -> bool:
        if not self.allowed_for(pod):
            return False
        return IN_PROGRESS in pod.annotations or self._clock.monotonic() < self._assumed_until.get(pod.uid, 0)

    def pods(self) -> list[Pod]:
        pods = self._state.pods.values() if self._enabled else ()
        return [pod for pod in pods if REQUEST_ONLY in pod.annotations and self.includes(pod)]  # no call for most pods

    def _changed(self, old: object, new: object) -> None:
        """Once the annotation has come it alone counts, so that its removal lets a failed eviction be tried again."""
        if isinstance(old, Pod) and (not isinstance(new, Pod) or IN_PROGRESS in old.annotations):
            self._assumed_until.pop(old.uid, None)
