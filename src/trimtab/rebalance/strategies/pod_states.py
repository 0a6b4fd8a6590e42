"""What the clean-up strategies read from a pod's status."""

from collections.abc import Iterable

from trimtab.objects.pod_status import ContainerStatus, PodStatus


def containers(status: PodStatus, *, with_init: bool) -> tuple[ContainerStatus, ...]:
    return status.container_statuses + (status.init_container_statuses if with_init else ())


def waiting_reasons(statuses: Iterable[ContainerStatus]) -> set[str]:
    return {each.state.waiting.reason for each in statuses if each.state.waiting}


def reasons(status: PodStatus, statuses: tuple[ContainerStatus, ...]) -> set[str]:
    """The pod's own reason, and why each of these containers waits or has ended."""
    ended = {each.state.terminated.reason for each in statuses if each.state.terminated}
    return {status.reason, *waiting_reasons(statuses), *ended} - {""}


def exit_codes(statuses: Iterable[ContainerStatus]) -> set[int]:
    return {each.state.terminated.exit_code for each in statuses if each.state.terminated}
