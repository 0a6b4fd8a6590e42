"""Reads one metric from Prometheus."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence

from trimtab.objects.node import Node
from trimtab.objects.usage import Metric, Reading
from trimtab.usage import answers, promql
from trimtab.usage.failures import Refused
from trimtab.usage.freshness import check_freshness, check_pod_freshness
from trimtab.usage.prometheus_client import PrometheusClient
from trimtab.usage.samples import NodeIndex

_ENOUGH_COVERAGE = 0.75


async def read_prometheus(client: PrometheusClient, metric: Metric, nodes: Sequence[Node]) -> Reading:
    """A failure is a TrimtabError."""
    taken_at = time.time()
    index = NodeIndex(nodes, metric.node_label)
    with _about("query"):
        answer = answers.samples_by_node(await client.query(metric.query), nodes, index)
        values = index.one_each(await client.query(_smoothed(metric.query, metric))) if metric.window else answer
        shares, left_out = answers.node_shares(metric, values, nodes)
        uncovered = await _uncovered(client, metric, index, list(answer))
    with _about("freshnessQuery" if metric.freshness_query else "the age of the samples"):
        freshness = await check_freshness(client, metric, answer, index)
    left_out |= uncovered | freshness.stale
    warnings = freshness.warnings + answers.unit_warnings(metric, answer)
    pods: dict[str, float] = {}
    if metric.pod_query:
        with _about("podQuery"):
            pods, doubts = await _read_pods(client, metric, nodes)
        warnings += doubts
    usable = {name: share for name, share in shares.items() if name not in left_out}
    return Reading(taken_at=taken_at, nodes=usable, pods=pods, left_out=left_out, warnings=tuple(warnings))


async def _read_pods(
    client: PrometheusClient, metric: Metric, nodes: Sequence[Node]
) -> tuple[dict[str, float], list[str]]:
    """The fresh loads, and warnings."""
    samples = await client.query(_smoothed(metric.pod_query, metric))
    loads = await asyncio.to_thread(answers.pod_loads, metric, samples, nodes)
    if not loads:
        return {}, ["podQuery gives no pod's load: check its series' names and labels in Prometheus"]
    freshness = await check_pod_freshness(client, metric, loads)
    for key in freshness.stale:
        del loads[key]
    return loads, freshness.warnings


def _smoothed(query: str, metric: Metric) -> str:
    return promql.smoothed(query, metric.window, metric.percentile) if metric.window else query


async def _uncovered(client: PrometheusClient, metric: Metric, index: NodeIndex, names: list[str]) -> dict[str, str]:
    """The mean of a series that has only just begun is no more than its latest value."""
    if not metric.window:
        return {}
    samples = index.one_each(await client.query(promql.coverage(metric.query, metric.window)))
    covered = {name: samples[name].value if name in samples else 0.0 for name in names}
    return {
        name: f"its samples cover only {share:.0%} of the {metric.window:g}s smoothing window"
        for name, share in covered.items()
        if share < _ENOUGH_COVERAGE
    }


@contextlib.contextmanager
def _about(setting: str) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise Refused(f"{setting}: {error}") from None
