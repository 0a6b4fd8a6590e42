import pytest

from tests.support.manifests import decode, node
from trimtab.cloud.aws_names import instance_key, stated_region

ID = "i-0123456789abcdef0"


@pytest.mark.parametrize(
    ("provider_id", "region"),
    [
        (f"aws:///eu-west-1a/{ID}", "eu-west-1"),
        (f"aws://eu-west-1a/{ID}", "eu-west-1"),
        (f"aws:///us-west-2-lax-1a/{ID}", "us-west-2"),
        (f"aws:///us-east-1-wl1-bos-wlz-1/{ID}", "us-east-1"),
        (f"aws:///us-gov-west-1b/{ID}", "us-gov-west-1"),
        (f"aws:///eusc-de-east-1a/{ID}", "eusc-de-east-1"),
        (f"aws:///ap-southeast-12a/{ID}", "ap-southeast-12"),
        (f"aws:///nova/{ID}", "nova"),
        (f"aws:////{ID}", None),
        (f"aws:///{ID}", None),
        (ID, None),
    ],
)
def test_each_form_of_provider_id_gives_the_instance_and_its_region(provider_id, region):
    subject = decode(node("n", providerID=provider_id))
    assert (instance_key(subject), stated_region(subject)) == (("instance-id", ID), region)


@pytest.mark.parametrize(
    "provider_id",
    [
        "gce://project/europe-west1-b/i-12345678",
        "k3s://i-12345678",
        "aws:///eu-west-1a/0d1e-5f/fargate-ip-10-0-0-1.eu-west-1.compute.internal",
        "eks-hybrid:///eu-west-1/shop/mi-0123456789abcdef0",
        "aws:///eu-west-1a/i-*",
        "aws:///eu-west-1a/",
    ],
)
def test_a_provider_id_that_is_not_ec2s_is_not_made_up_for_by_the_name(provider_id):
    assert instance_key(decode(node("ip-10-0-0-1.ec2.internal", providerID=provider_id))) is None


@pytest.mark.parametrize(
    ("name", "key", "region"),
    [
        ("ip-10-0-0-1.ec2.internal", ("private-ip-address", "10.0.0.1"), "us-east-1"),
        ("ip-10-0-0-255.eu-west-1.compute.internal", ("private-ip-address", "10.0.0.255"), "eu-west-1"),
        ("ip-10-0-0-1.corp.example.com", ("private-ip-address", "10.0.0.1"), None),
        ("ip-10-0-0-1", ("private-ip-address", "10.0.0.1"), None),
        (f"{ID}.eu-west-1.compute.internal", ("instance-id", ID), "eu-west-1"),
        (ID, ("instance-id", ID), None),
        ("ip-10-0-0-256", None, None),
        ("ip-010-0-0-1", None, None),
        ("fargate-ip-10-0-0-1.ec2.internal", None, "us-east-1"),
        ("worker-1", None, None),
    ],
)
def test_a_node_without_a_provider_id_goes_by_its_name(name, key, region):
    subject = decode(node(name))
    assert (instance_key(subject), stated_region(subject)) == (key, region)


def test_the_region_label_stands_in_for_a_missing_zone():
    labels = {"topology.kubernetes.io/region": "us-east-2"}
    assert stated_region(decode(node("n", labels=labels, providerID=f"aws:////{ID}"))) == "us-east-2"
