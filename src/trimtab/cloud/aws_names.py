"""Reads from a Node which EC2 instance it is, and in which region."""

import re
from typing import Literal, NamedTuple

from trimtab.objects.node import Node

REGION = re.compile(r"[a-z]{2,4}(?:-[a-z]+)+?-\d+")
"""Also matches the start of any zone: us-west-2a, us-west-2-lax-1a, us-east-1-wl1-bos-wlz-1."""

_INSTANCE = r"i-(?:[0-9a-f]{17}|[0-9a-f]{8})"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_PROVIDER_ID = re.compile(rf"(?:aws:/{{2,3}}(?:(?P<zone>[a-z0-9-]*)/)?)?(?P<id>{_INSTANCE})")
_HOST_NAME = re.compile(rf"(?:(?P<id>{_INSTANCE})|ip-(?P<address>{_OCTET}(?:-{_OCTET}){{3}}))(?:\..+)?")
_REGIONAL_DOMAIN = re.compile(r"\.([a-z0-9-]+)\.compute\.internal$")
_REGION_LABEL = "topology.kubernetes.io/region"


class InstanceKey(NamedTuple):
    """A filter of DescribeInstances, and the value that finds the instance."""

    filter: Literal["instance-id", "private-ip-address"]
    value: str


def instance_key(node: Node) -> InstanceKey | None:
    """None for another cloud, for Fargate, and for a name that EC2 would never give.

    A name like ip-10-0-0-1 goes by its address. The `private-dns-name` filter would miss a live instance whose host
    name is short or has the VPC's own domain, and one that is still pending.
    """
    match = _PROVIDER_ID.fullmatch(node.provider_id) if node.provider_id else _HOST_NAME.fullmatch(node.name)
    if match is None:
        return None
    if match["id"]:
        return InstanceKey("instance-id", match["id"])
    return InstanceKey("private-ip-address", match["address"].replace("-", "."))


def stated_region(node: Node) -> str | None:
    """By its provider ID, its label or its domain, in that order. A zone of unknown form stands for itself."""
    if (match := _PROVIDER_ID.fullmatch(node.provider_id)) and (zone := match["zone"]):
        return region[0] if (region := REGION.match(zone)) else zone
    if label := node.labels.get(_REGION_LABEL):
        return label
    if node.name.endswith(".ec2.internal"):
        return "us-east-1"
    return domain[1] if (domain := _REGIONAL_DOMAIN.search(node.name)) else None
