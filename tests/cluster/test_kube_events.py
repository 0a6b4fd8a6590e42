import asyncio

from tests.support.cluster import rule
from tests.support.manifests import decode, node, pod
from tests.support.waiting import until
from trimtab.kube import events
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.client import ApiClient
from trimtab.kube.events import EventRecorder


def written(cluster):
    return cluster.list("Event", "default", fieldSelector="reportingController=trimtab")


async def test_repeats_become_a_series_with_only_create_and_update_rights(cluster):
    target = decode(cluster.create(pod("p")))
    kubeconfig = cluster.kubeconfig_with(rule("create update", "events", "events.k8s.io"))
    async with ApiClient(load_connection(kubeconfig)) as api, EventRecorder(api, "trimtab") as recorder:
        for repeats, count in [(1, None), (3, 4), (1, 5)]:
            for _ in range(repeats):
                recorder.record(target, "FailedScheduling", "Scheduling", "no room", warning=True)
            assert await recorder.flush(30)
            (event,) = written(cluster)
            assert event.get("series", {}).get("count") == count
    assert (event["type"], event["note"], event["regarding"]["uid"]) == ("Warning", "no room", target.uid)


async def test_a_series_is_written_unasked_and_outlives_its_event(cluster, api):
    target = decode(pod("p"))
    async with EventRecorder(api, "trimtab") as recorder:
        recorder.record(target, "FailedScheduling", "Scheduling", "no room")
        (event,) = await until(lambda: written(cluster))
        cluster.delete("Event", event["metadata"]["name"])
        recorder.record(target, "FailedScheduling", "Scheduling", "no room")
        api.clock.advance(events.SERIES_SECONDS)
        (event,) = await until(lambda: written(cluster))
    assert event["series"]["count"] == 2


async def test_long_names_and_notes_are_cut_to_what_the_server_takes(cluster, api):
    async with EventRecorder(api, "trimtab") as recorder:
        recorder.record(decode(node("n." * 126 + "n")), "Hot", "Measuring", "x" + "é" * 2000, related=decode(pod("p")))
    (event,) = written(cluster)
    assert event["note"] == "x" + "é" * 509 + " ..."
    assert event["related"]["name"] == "p"


async def test_a_lost_reply_makes_no_second_event(cluster, proxy, proxied_api):
    proxy.drop_reply("POST", "/events")
    async with EventRecorder(proxied_api, "trimtab") as recorder:
        recorder.record(decode(pod("p")), "Scheduled", "Binding", "bound")
        await recorder.flush(30)
    assert (len(written(cluster)), recorder.dropped) == (1, 0)


async def test_events_yield_to_work_but_do_not_starve(cluster, api):
    async with EventRecorder(api, "trimtab") as recorder:
        recorder.yield_to_work()
        for number in range(200):
            recorder.record(decode(pod(f"p{number}")), "Scheduled", "Binding", "bound")
        api.clock.stop()  # so that the work never ends, and no throttled writer's turn comes
        await asyncio.sleep(0.3)
        assert written(cluster) == []
        api.clock.advance(events.LONGEST_YIELD_SECONDS + 1)
        recorder.yield_to_work()
        await until(lambda: len(written(cluster)) == 200)


async def test_events_wait_out_a_burst_of_work(cluster, api):
    async with EventRecorder(api, "trimtab") as recorder:
        api.clock.stop()
        recorder.yield_to_work()
        recorder.record(decode(pod("p")), "Scheduled", "Binding", "bound")
        await asyncio.sleep(0.05)
        for _ in range(3):
            api.clock.advance(0.5)
            for _ in range(100):
                recorder.yield_to_work()
            await asyncio.sleep(0.1)
        assert written(cluster) == []
        api.clock.advance(0.5)
        recorder.yield_to_work()
        await until(lambda: written(cluster))


async def test_refused_and_surplus_events_are_dropped_with_one_warning(cluster, monkeypatch, caplog):
    monkeypatch.setattr(events, "MOST_WAITING", 3)
    async with ApiClient(load_connection(cluster.kubeconfig_with())) as api, EventRecorder(api, "trimtab") as recorder:
        for name in "abcde":
            recorder.record(decode(pod(name)), "Scheduled", "Binding", "bound")
        assert recorder.dropped == 2
        assert await recorder.flush(30)
    assert (recorder.dropped, caplog.text.count("dropped an event")) == (5, 1)
