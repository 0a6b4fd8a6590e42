"""Answers that moto never gives, from a server on loopback."""

import asyncio
import contextlib
import sys

import pytest
from aiohttp import web

from tests.support.ec2 import confine_aws, unknown_id
from tests.support.faults import serving
from tests.support.manifests import decode, node
from tests.support.processes import free_port
from trimtab.cloud.provider import CloudError, InstanceState, load_provider
from trimtab.errors import InputError

NODE = decode(node("n", providerID=unknown_id(1)))


@pytest.fixture(autouse=True)
def nowhere_but_loopback(monkeypatch):
    confine_aws(monkeypatch, f"http://127.0.0.1:{free_port()}")


@pytest.fixture
async def answering(monkeypatch):
    """Starts a server whose status and text `answer(form)` gives. Returns the list of forms that it gets."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(answer):
            async def handle(request):
                forms.append(form := dict(await request.post()))
                status, text = answer(form)
                return web.Response(status=status, text=text)

            forms = []
            confine_aws(monkeypatch, await stack.enter_async_context(serving(handle)))
            return forms

        yield start


def page(*instances, token=""):
    """Each instance is its number, its state and its address."""
    items = "".join(
        f"<item><instanceId>i-{number:017x}</instanceId><instanceState><name>{state}</name></instanceState>"
        f"<privateIpAddress>{address}</privateIpAddress></item>"
        for number, state, address in instances
    )
    found = f"<item><instancesSet>{items}</instancesSet></item>" if items else ""
    return 200, f"<Answer><reservationSet>{found}</reservationSet><nextToken>{token}</nextToken></Answer>"


def refusal(code, message="no"):
    return 400, f"<Response><Errors><Error><Code>{code}</Code><Message>{message}</Message></Error></Errors></Response>"


async def look_up(*nodes):
    return await asyncio.to_thread(load_provider("aws", "").look_up, nodes)


async def test_only_a_state_that_has_been_reached_counts(answering):
    states = ["pending", "running", "stopping", "shutting-down", "newly-invented", "stopped", "terminated"]
    await answering(lambda _: page(*((number, state, "") for number, state in enumerate(states))))
    nodes = [decode(node(name, providerID=unknown_id(number))) for number, name in enumerate([*states, "unknown"])]
    assert await look_up(*nodes) == dict.fromkeys(states, InstanceState.PRESENT) | {
        "stopped": InstanceState.STOPPED,
        "terminated": InstanceState.TERMINATED,
        "unknown": InstanceState.NOT_FOUND,
    }


async def test_an_address_proves_no_termination_and_may_be_shared(answering):
    reused = [(1, "terminated", "10.0.0.1"), (2, "stopped", "10.0.0.1")]
    shared = [(3, "running", "10.0.0.2"), (4, "stopped", "10.0.0.2")]
    await answering(lambda _: page(*reused, *shared, (5, "terminated", "10.0.0.3")))
    found = await look_up(*(decode(node(f"ip-10-0-0-{number}")) for number in (1, 2, 3)))
    assert list(found.values()) == [InstanceState.STOPPED, InstanceState.AMBIGUOUS, InstanceState.NOT_FOUND]


async def test_nodes_are_looked_up_200_at_a_time_with_hidden_instances_included(answering):
    forms = await answering(lambda _: page())
    await look_up(*(decode(node(f"n{number}", providerID=unknown_id(number))) for number in range(450)))
    assert [sum(".Value." in name for name in form) for form in forms] == [200, 200, 50]
    assert {form["IncludeManagedResources"] for form in forms} == {"true"}


async def test_an_empty_page_is_not_the_end_of_the_answer(answering):
    await answering(lambda form: page((1, "stopped", "")) if "NextToken" in form else page(token="more"))
    assert await look_up(NODE) == {"n": InstanceState.STOPPED}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (refusal("UnauthorizedOperation"), "UnauthorizedOperation"),
        (refusal("InvalidInstanceID.NotFound"), "InvalidInstanceID.NotFound"),
        (refusal("SignatureDoesNotMatch", "x-amz-security-token:hush"), "SignatureDoesNotMatch"),
        ((200, "<html><body>hush</body></html>"), "not EC2"),
        ((200, "hush"), "ResponseParserError"),
    ],
)
async def test_a_failure_on_any_page_is_an_error_that_quotes_nothing(answering, answer, cause):
    await answering(lambda form: answer if "NextToken" in form else page(token="more"))
    with pytest.raises(CloudError, match=cause) as caught:
        await look_up(NODE)
    assert "hush" not in str(caught.value)


async def test_no_connection_is_an_error():
    with pytest.raises(CloudError, match="EndpointConnectionError"):
        await look_up(NODE)


async def test_credentials_that_come_late_are_used(answering, monkeypatch):
    await answering(lambda _: page())
    cloud = load_provider("aws", "")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(CloudError, match="NoCredentialsError"):
        await asyncio.to_thread(cloud.look_up, [NODE])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    assert await asyncio.to_thread(cloud.look_up, [NODE]) == {"n": InstanceState.NOT_FOUND}


@pytest.mark.parametrize(
    ("name", "region", "message"),
    [("azure", "", "installed: aws"), ("aws", "", "no AWS region"), ("aws", "eu-west-1a", "not the name of")],
)
def test_bad_settings_are_named(monkeypatch, name, region, message):
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(InputError, match=message):
        load_provider(name, region)


def test_without_boto3_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "trimtab.cloud.aws", raising=False)
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(InputError, match=r"needs the package boto3: pip install 'trimtab\[aws\]'"):
        load_provider("aws", "")
