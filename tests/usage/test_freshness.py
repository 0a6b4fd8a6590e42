import time

import pytest

from tests.support.waiting import until
from tests.usage.support import read, series


def aged(name, labels, value, seconds):
    """Prometheus keeps showing a sample that has its own timestamp, so each test needs its own name."""
    return f"{name}{{{labels}}} {value} {int((time.time() - seconds) * 1000)}\n"


async def test_an_old_sample_is_stale_though_the_answer_is_stamped_now(prometheus):
    prometheus.expose(aged("old_load", 'instance="n1"', 0.9, 200) + aged("old_load", 'instance="n2"', 0.1, 5))
    reading = await read(prometheus.url, "avg by (instance) (old_load) # a comment")
    assert reading.nodes == {"n2": 0.1}
    assert "maxAge is 120s" in reading.left_out["n1"]
    assert (await read(prometheus.url, "old_load", max_age=280)).nodes == {"n1": 0.9, "n2": 0.1}


@pytest.mark.parametrize("alive", [(), ("n1",)])
async def test_a_range_function_does_not_keep_a_dead_exporter_alive(prometheus, alive):
    prometheus.expose(series("busy", 4, 4) + series("cores", 8, 8))
    prometheus.expose(series("busy", *[4] * len(alive)) + series("cores", 8, 8))
    reading = await read(prometheus.url, "max_over_time(busy[5m]) / cores")
    assert reading.nodes == dict.fromkeys(alive, 0.5)
    assert "busy has no current sample" in reading.left_out["n2"]


async def test_a_fallback_after_or_need_not_exist(prometheus):
    prometheus.expose(series("load", 0.9) + 'other{instance="n2"} 0.1')
    reading = await read(prometheus.url, "(load or other or neither) unless excluded")
    assert (reading.nodes, reading.warnings) == ({"n1": 0.9, "n2": 0.1}, ())


async def test_age_follows_a_join_that_brings_in_the_nodes_name(prometheus):
    prometheus.expose(
        aged("joined", 'instance="a:1"', 0.9, 200)
        + aged("joined", 'instance="b:1"', 0.1, 5)
        + 'uname{instance="a:1",nodename="n1"} 1\nuname{instance="b:1",nodename="n2"} 1'
    )
    reading = await read(prometheus.url, "joined * on (instance) group_left (nodename) uname", node_label="nodename")
    assert (reading.nodes, reading.warnings) == ({"n2": 0.1}, ())


async def test_where_age_is_unknown_the_warning_names_the_setting_that_gives_it(prometheus):
    prometheus.expose(aged("hosted", 'host="n1"', 0.9, 200) + aged("hosted", 'host="n2"', 0.1, 5))
    renamed = 'sum by (node) (label_replace({}, "node", "$1", "host", "(.*)"))'
    reading = await read(prometheus.url, renamed.format("hosted"))
    assert "freshnessQuery" in reading.warnings[0]
    reading = await read(prometheus.url, renamed.format("hosted"), freshness_query=renamed.format("timestamp(hosted)"))
    assert (reading.nodes, reading.warnings) == ({"n2": 0.1}, ())
    assert (await read(prometheus.url, renamed.format("hosted"), max_age=2)).nodes == {}


@pytest.mark.parametrize("query", ["load offset 1ms", 'max by (instance) ({__name__=~"load|twin"})'])
async def test_selectors_whose_time_cant_be_asked_give_a_warning(prometheus, query):
    prometheus.expose(series("load", 0.5) + series("twin", 0.5))

    async def warned():
        reading = await read(prometheus.url, query)
        return reading.nodes == {"n1": 0.5} and "freshnessQuery" in reading.warnings[0]

    assert await until(warned)


async def test_a_freshness_query_that_gives_no_unix_times_lets_nothing_pass(prometheus):
    prometheus.expose(series("load", 0.5))
    assert "future" in (await read(prometheus.url, freshness_query="timestamp(load) * 1000")).left_out["n1"]
    assert "stale" in (await read(prometheus.url, freshness_query="load")).left_out["n1"]
    assert (await read(prometheus.url, freshness_query="vector(1)")).error.startswith("freshnessQuery: ")


async def test_a_pod_whose_sample_is_old_has_none_and_most_being_so_is_warned_of(prometheus):
    ages = {"old": 200, "recent": 60, "new": 1}
    pods = "".join(aged("old_use", f'namespace="a",pod="{name}"', 2, age) for name, age in ages.items())
    prometheus.expose(series("load", 0.5) + pods)
    query = "sum by (namespace, pod) (old_use)"
    reading = await read(prometheus.url, pod_query=query)
    assert (reading.pods, reading.warnings) == ({"a/recent": 2, "a/new": 2}, ())
    reading = await read(prometheus.url, pod_query=query, max_age=50)
    assert (reading.nodes, reading.pods) == ({"n1": 0.5}, {"a/new": 2})
    assert "no fresh sample for most pods" in reading.warnings[0]


async def test_pods_whose_series_have_other_labels_are_as_old_as_the_newest_of_those(prometheus):
    prometheus.expose(series("load", 0.5) + aged("renamed_use", 'namespace="a",pod_name="b"', 2, 60))
    query = 'label_replace(renamed_use, "pod", "$1", "pod_name", "(.*)")'
    reading = await read(prometheus.url, pod_query=query)
    assert (reading.pods, reading.warnings) == ({"a/b": 2}, ("the age of renamed_use is unknown for single pods",))
    assert (await read(prometheus.url, pod_query=query, max_age=50)).pods == {}


async def test_our_own_clock_plays_no_part(prometheus, monkeypatch):
    prometheus.expose(series("load", 0.5))
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 3600)
    assert (await read(prometheus.url)).nodes == {"n1": 0.5}


async def test_smoothing_waits_for_its_window_and_then_flattens_a_spike(prometheus):
    def exposition(load, pod="exporter-1"):
        return f'spiky{{instance="n1",pod="{pod}"}} {load}\nspiky_pod{{namespace="a",pod="b"}} {load * 10}'

    async def smoothed(window=3, **settings):
        return await read(prometheus.url, 'spiky{a!=`)\\d#`} # "', pod_query="spiky_pod #", window=window, **settings)

    async def covered():
        return (await smoothed()).nodes

    prometheus.expose(exposition(0.2))
    assert await until(covered) == {"n1": pytest.approx(0.2)}
    assert "smoothing window" in (await smoothed(window=3600)).left_out["n1"]

    async def spiking():
        return (await smoothed(percentile=100)).nodes == {"n1": 1}

    prometheus.expose(exposition(1))
    await until(spiking)
    mean, low = await smoothed(), await smoothed(percentile=1)
    assert 0.2 < mean.nodes["n1"] < 1
    assert 2 < mean.pods["a/b"] < 10
    assert low.nodes == {"n1": pytest.approx(0.2)}

    prometheus.expose(exposition(1, pod="exporter-2"))
    assert "two series" not in (await smoothed()).error
