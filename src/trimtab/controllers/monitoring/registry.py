"""The metrics of one process."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily

from trimtab.controllers.monitoring.new_series import NewSeries

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Values = Callable[[], Mapping[tuple[str, ...], float]]
"""By label values."""


def doubling(first: float, count: int) -> list[float]:
    return [first * 2**step for step in range(count)]


@dataclass
class _Scrape:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Registry:
    def __init__(self, disabled: Collection[str] = ()) -> None:
        self._disabled = disabled
        self._registry = CollectorRegistry()
        self._sampled: list[tuple[str, str, Sequence[str], Values]] = []
        self._process = ProcessCollector(registry=None)
        self._new_series, self._scraping = NewSeries(time.monotonic()), threading.Lock()

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, registry=self._registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, registry=self._registry)

    def histogram(self, name: str, meaning: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(name, meaning, labels, registry=self._registry, buckets=buckets)

    def sample(self, name: str, meaning: str, values: Values, *labels: str) -> None:
        """A gauge that is worked out at each scrape, and costs nothing in between."""
        self._sampled.append((name, meaning, labels, values))

    def exposition(self, scraper: str | None = None) -> bytes:
        """`scraper` tells one Prometheus from another. With None, the counts are as they stand."""
        return self.begin_exposition(scraper)()

    def begin_exposition(self, scraper: str | None) -> Callable[[], bytes]:
        """Takes the samples. The rest is slow with many series, and may be called in another thread."""
        sampled = list(self._take_samples())

        def finish() -> bytes:
            with self._scraping:
                return generate_latest(_Scrape(list(self._families(sampled, scraper))))

        return finish

    def collect(self, scraper: str | None = None) -> Iterable[Metric]:
        return self._families(self._take_samples(), scraper)

    def _families(self, sampled: Iterable[Metric], scraper: str | None) -> Iterator[Metric]:
        own = self._registry.collect()
        if scraper is not None:
            own = self._new_series.as_scraped(own, scraper, time.monotonic())
        for family in (*self._process.collect(), *own, *sampled):
            if (f"{family.name}_total" if family.type == "counter" else family.name) not in self._disabled:
                yield _as_go_writes_it(family)

    def _take_samples(self) -> Iterator[Metric]:
        for name, meaning, labels, values in self._sampled:
            family = GaugeMetricFamily(name, meaning, labels=labels)
            for label_values, value in values().items():
                family.add_metric(label_values, value)
            yield family


def _as_go_writes_it(family: Metric) -> Metric:
    """No `_created` series, and `le="1"` rather than `le="1.0"`, which to Prometheus 2 is another series."""
    family.samples = [sample for sample in family.samples if sample.name != f"{family.name}_created"]
    for sample in family.samples:
        if "le" in sample.labels:
            sample.labels["le"] = sample.labels["le"].removesuffix(".0")
    return family
