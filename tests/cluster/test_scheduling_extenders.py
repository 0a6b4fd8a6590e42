import asyncio
import contextlib
import ssl

from aiohttp import web

from tests.support.faults import serving
from tests.support.manifests import node, pod
from tests.support.scheduling import node_of, priority_classes, ranked, refusal_of, scheduling, terminating
from tests.support.waiting import until

FPGA = "example.com/fpga"


@contextlib.asynccontextmanager
async def extender(tls=None, **verbs):
    """The settings of an extender that answers each verb with what its function makes of the request."""

    async def handle(request):
        answer = verbs[request.path.removeprefix("/ext/")](await request.json())
        answer = await answer if asyncio.isfuture(answer) else answer
        return answer if isinstance(answer, web.Response) else web.json_response(answer)

    async with serving(handle, tls) as url:
        yield {"urlPrefix": f"{url}/ext/", "weight": 1, **{f"{verb}Verb": verb for verb in verbs}}


def only(name):
    return lambda _: {"nodenames": [name]}


async def test_an_extender_filters_and_scores_with_whole_pods_and_nodes(cluster, api):
    def keep_new_kernels(args):
        assert args["Pod"]["spec"]["dnsPolicy"] == "ClusterFirst"
        nodes = args["Nodes"]["items"]
        return {"Nodes": {"items": [each for each in nodes if each["status"]["nodeInfo"]["kernelVersion"] == "6"]}}

    def prefer_busy(args):
        assert {each["metadata"]["name"] for each in args["Nodes"]["items"]} == {"busy", "idle"}
        return [{"Host": "busy", "Score": 10}, {"host": "idle", "score": 0}]

    cluster.create(node("old"), node("busy"), node("idle"), pod("filler", 4, on="busy"), pod("web"))
    for name in ("busy", "idle"):
        cluster.patch("Node", name, {"status": {"nodeInfo": {"kernelVersion": "6"}}})
    async with extender(filter=keep_new_kernels, prioritize=prefer_busy) as own, scheduling(api, extenders=[own]):
        assert await node_of(cluster, "web") == "busy"


async def test_an_extenders_reasons_are_in_the_message(cluster, api):
    def refuse(args):
        return {"NodeNames": [], "FailedNodes": dict.fromkeys(args["NodeNames"], "no licence")}

    cluster.create(node("n1"), node("n2"), node("tiny", "100m"), pod("web"))
    async with extender(filter=refuse) as own, scheduling(api, extenders=[own | {"nodeCacheCapable": True}]):
        message = await refusal_of(cluster, "web")
    assert message.startswith("0/3 nodes are available: 1 Insufficient cpu, 2 no licence.")


async def test_a_silent_extender_holds_up_only_the_pods_that_want_its_resource(cluster, api):
    cluster.create(node("n1"), pod("a-special", extra={FPGA: 1}), pod("plain"))
    managed = {"managedResources": [{"name": FPGA, "ignoredByScheduler": True}], "httpTimeout": "1s"}
    async with extender(filter=lambda _: asyncio.Future()) as own, scheduling(api, extenders=[own | managed]) as run:
        assert "timed out" in await refusal_of(cluster, "a-special", "SchedulerError")
        assert (run.attempts[0].decision.pod.name, run.attempts[0].result) == ("plain", "scheduled")


async def test_ignorable_extenders_that_fail_are_skipped(cluster, api):
    answers = [web.Response(status=500), web.Response(text="<html>"), {"Error": "no"}, {"NodeNames": ["n9"]}, [1]]
    cluster.create(node("n1"), pod("web"))
    async with contextlib.AsyncExitStack() as stack:
        broken = [await stack.enter_async_context(extender(filter=lambda _, a=answer: a)) for answer in answers]
        async with scheduling(api, extenders=[own | {"ignorable": True, "nodeCacheCapable": True} for own in broken]):
            assert await node_of(cluster, "web") == "n1"


async def test_an_extender_binds_and_is_asked_again_after_an_error(cluster, proxy, proxied_api):
    calls = []

    def bind(args):
        calls.append(args)
        if len(calls) == 1:
            return {"Error": "busy"}
        body = {"metadata": {"name": args["PodName"], "uid": args["PodUID"]}, "target": {"name": args["Node"]}}
        cluster.call("POST", cluster.path("Pod", args["PodNamespace"], args["PodName"]) + "/binding", body)
        return {"Error": ""}

    cluster.create(node("n1"), pod("web"))
    async with extender(bind=bind) as own, scheduling(proxied_api, extenders=[own]):
        assert await node_of(cluster, "web") == "n1"
    assert (len(calls), proxy.count("POST", "/binding")) == (2, 0)


async def test_an_extender_chooses_among_the_nodes_for_preemption(cluster, api):
    def insist_on_n2(args):
        offered = args["NodeNameToVictims"]
        assert set(offered) == {"n1", "n2"}
        victims = [{"UID": each["metadata"]["uid"]} for each in offered["n2"]["Pods"]]
        return {"NodeNameToMetaVictims": {"n2": {"Pods": victims}}}

    cluster.create(*priority_classes(1, 100), node("n1"), node("n2"))
    cluster.create(pod("least", 10, on="n1"), ranked("chosen", 10, 1, on="n2"), ranked("urgent", 10, 100))
    async with extender(preempt=insist_on_n2) as own, scheduling(api, extenders=[own]):
        assert await until(lambda: terminating(cluster)) == {"chosen"}


async def test_victims_from_an_extender_that_make_no_room_are_left_alone(cluster, api):
    def too_few(args):
        return {"NodeNameToMetaVictims": {"n1": {"Pods": args["NodeNameToMetaVictims"]["n1"]["Pods"][:1]}}}

    cluster.create(*priority_classes(100), node("n1"))
    cluster.create(pod("a", 5, on="n1"), pod("b", 5, on="n1"), ranked("urgent", 10, 100))
    async with extender(preempt=too_few) as own, scheduling(api, extenders=[own | {"nodeCacheCapable": True}]):
        assert (await refusal_of(cluster, "urgent")).endswith("no candidate node for preemption")
    assert terminating(cluster) == set()


async def test_an_extenders_certificate_must_be_trusted(cluster, api):
    authority = cluster.plane.authority
    cluster.create(node("n1"), node("n2"), pod("web"))
    async with extender(authority.server_context(), filter=only("n2")) as own:
        own |= {"enableHTTPS": True, "nodeCacheCapable": True}
        async with scheduling(api, extenders=[own]):
            assert "not trusted" in await refusal_of(cluster, "web", "SchedulerError")
        async with scheduling(api, extenders=[own | {"tlsConfig": {"caFile": str(authority.path)}}]):
            assert await node_of(cluster, "web") == "n2"


async def test_an_extender_that_wants_a_client_certificate_is_shown_one(cluster, api):
    authority = cluster.plane.authority
    demanding = authority.server_context()
    demanding.verify_mode = ssl.CERT_REQUIRED
    demanding.load_verify_locations(authority.path)
    certificate, key = authority.issue("extender-client")
    trusting = {"caFile": str(authority.path)}
    cluster.create(node("n1"), node("n2"), pod("web"))
    async with extender(demanding, filter=only("n2")) as own:
        own |= {"enableHTTPS": True, "nodeCacheCapable": True}
        async with scheduling(api, extenders=[own | {"tlsConfig": trusting}]):
            assert "the extender" in await refusal_of(cluster, "web", "SchedulerError")
        identified = trusting | {"certFile": str(certificate), "keyFile": str(key)}
        async with scheduling(api, extenders=[own | {"tlsConfig": identified}]):
            assert await node_of(cluster, "web") == "n2"


async def test_an_ignorable_extender_is_asked_after_the_others(cluster, api):
    cluster.create(node("n1"), node("n2"), pod("web"))
    async with extender(filter=only("n1")) as optional, extender(filter=only("n2")) as needed:
        both = [own | {"nodeCacheCapable": True} for own in (optional | {"ignorable": True}, needed)]
        async with scheduling(api, extenders=both):
            assert await node_of(cluster, "web") == "n2"
