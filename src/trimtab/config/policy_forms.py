"""The forms that a policy comes in: bare, in a ConfigMap, as Helm values, in a Flux HelmRelease."""

from trimtab.config.decoder import Place, Warnings
from trimtab.config.policy_keys import refuse_beside_policy
from trimtab.config.wrappers import candidates, only_one
from trimtab.objects.documents import read_documents
from trimtab.objects.sources import FilePath, source_name

KIND = "DeschedulerPolicy"
V1ALPHA1 = "descheduler/v1alpha1"
V1ALPHA2 = "descheduler/v1alpha2"

_VALUES_KEY = "deschedulerPolicy"
_HINT = (
    f"expected `kind: {KIND}`, bare or in a ConfigMap, or Helm values with `{_VALUES_KEY}`. "
    "Helm values without it mean the chart's default profiles: give the output of `helm template` instead"
)


def find_policy(path: FilePath, warnings: Warnings) -> Place:
    """The file's one policy, with an `apiVersion` that says truly whether it has `strategies` or `profiles`."""
    found = [
        place
        for place in candidates(read_documents(path), KIND)
        if place["kind"].value == KIND or _helm_values(place) is not None
    ]
    place = only_one(found, source_name(path), KIND, _HINT)
    if (values := _helm_values(place)) is None:
        return _versioned(place, place["apiVersion"], warnings)
    if place["kind"].value == "HelmRelease" and place["spec"]["valuesFrom"].value:
        raise place["spec"]["valuesFrom"].error(
            "these values may change the policy; give the rendered ConfigMap instead"
        )
    return _from_helm_values(values, warnings)


def _helm_values(place: Place) -> Place | None:
    values = place["spec"]["values"] if place["kind"].value == "HelmRelease" else place
    if not isinstance(values.value, dict):
        return None
    # An umbrella chart keeps the values under the subchart's name.
    for each in (values, values["descheduler"]):
        if isinstance(each.value, dict) and _VALUES_KEY in each.value:
            return each
    return None


def _from_helm_values(values: Place, warnings: Warnings) -> Place:
    refuse_beside_policy(values)
    policy, version = values[_VALUES_KEY], values["deschedulerPolicyAPIVersion"]
    if policy["profiles"].value is None:
        if not policy["strategies"].value:
            raise policy.error(
                "has no profiles, so Helm would fill in the chart's defaults, which differ between chart versions; "
                "write the profiles out, or give the output of `helm template`"
            )
        warnings.add(policy["strategies"], "the chart's default strategies and parameters are not merged into these")
    if version.value is None:
        version = version.holding(V1ALPHA1 if policy["profiles"].value is None else V1ALPHA2)
    return _versioned(policy, version, warnings)


def _versioned(policy: Place, version: Place, warnings: Warnings) -> Place:
    if version.value not in (V1ALPHA1, V1ALPHA2):
        raise version.error(f"must be {V1ALPHA2} or {V1ALPHA1}")
    strategies, has_profiles = policy["strategies"], policy["profiles"].value is not None
    if strategies.value and has_profiles:
        raise strategies.error("can't be combined with profiles; remove it, or in Helm values set it to null")
    if strategies.value and version.value == V1ALPHA2:
        raise strategies.error(f"{V1ALPHA2} has profiles instead; to have these converted, use {V1ALPHA1}")
    if version.value == V1ALPHA1 and not has_profiles:
        return policy.holding(policy.value | {"apiVersion": V1ALPHA1, "kind": KIND})
    if "strategies" in policy.value:
        warnings.add(strategies, f"empty, and left over from {V1ALPHA1}; the profiles are used")
    elif version.value == V1ALPHA1:
        warnings.add(version, f"the policy has profiles, so it is read as {V1ALPHA2}")
    return policy.holding(policy.without("strategies").value | {"apiVersion": V1ALPHA2, "kind": KIND})
