"""Random devices and claims of one driver, for comparing with kube-scheduler."""

from tests.support.devices import ask, claim, device, devices, labelled
from tests.support.manifests import taint


def random_devices(draw, name, nodes, sharing):
    """With consumable capacity on, kube-scheduler 1.34.3 reads the capacity of the wrong device of a slice, or
    crashes. So with `sharing` a slice's devices are of one size, and requests are for one device."""
    driver, slices = f"{name}.example.com", []
    places = [{"nodeName": node} for node in nodes]
    places.append(draw.choice([{"allNodes": True}, {"nodeSelector": labelled("rack", "True")}]))
    for number, place in enumerate(places):
        card = draw.choice([None, None, 4])
        count = draw.randint(1, 4) if "nodeName" in place else 1
        size = _shared_size(draw) if sharing and not card else None
        listed = [_device(draw, f"d{index}", card, size or (sharing and {"memory": "8Gi"})) for index in range(count)]
        pool = f"{name}-{number}"
        slices.append(devices(pool, *listed, driver=driver, generation=2, card=card, **place))
        if draw.random() < 0.2:
            outdated = [_device(draw, f"old{index}", None, None) for index in range(3)]
            slices.append(devices(f"{pool}-old", *outdated, driver=driver, pool=pool, **place))
    return slices


def _shared_size(draw):
    policies = [
        None,
        {"default": "4Gi", "validValues": ["4Gi", "8Gi"]},
        {"default": "2Gi", "validRange": {"min": "2Gi", "step": "2Gi"}},
    ]
    return {"memory": draw.choice(["8Gi", "16Gi"]), "shared": True, "policy": draw.choice(policies)}


def _device(draw, name, card, size):
    return device(
        name,
        **(size or {"memory": draw.choice(["8Gi", "16Gi"])}),
        draws=card and draw.randint(1, 4),
        fields={"taints": [taint("ill")]} if draw.random() < 0.15 else None,
        model=draw.choice("xxy"),
        release={"version": draw.choice(["1.2.0", "1.10.0", "1.10.0-rc.1"])},
        **({"numa": draw.randint(0, 1)} if draw.random() < 0.9 else {}),
    )


def random_claim(draw, name, sharing):
    asks = [
        _ask(draw, name, sharing) if draw.random() < 0.7 else [_ask(draw, name, sharing) for _ in range(2)]
        for _ in range(draw.randint(1, 2 + sharing))
    ]
    for later in (each[1] for each in asks if isinstance(each, list)):
        later.pop("allocationMode", None)  # after one device of such an `All`, 1.34.3 slips back to the first choice
    constraints = []
    if draw.random() < 0.4 and "All" not in str(asks):
        constraints = [{"matchAttribute": f"{name}.example.com/numa", "requests": draw.choice([[], ["r0"]])}]
    return claim(name, *asks, constraints=constraints)


def _ask(draw, name, sharing):
    attributes, capacity = (f'device.{part}["{name}.example.com"]' for part in ("attributes", "capacity"))
    expressions = [
        f'{attributes}.model == "x"',
        f'{attributes}.release.isLessThan(semver("1.10.0"))',
        f'{capacity}.memory.compareTo(quantity("10Gi")) > 0',
        f"cel.bind(a, {attributes}, has(a.numa) && a.numa == 0)",
        f'{attributes}.?numa.orValue(1) == 1 && !("x" in device.attributes["other.example.com"])',
    ]
    return ask(
        *draw.sample(expressions, draw.randint(0, 1)),
        of=name,
        count=1 if sharing else draw.choice([1, 1, 1, 2, 2, "All"]),
        memory=draw.choice([None, None, "3Gi", "9Gi"]) if sharing else None,
        tolerations=draw.choice([[], [{"key": "ill", "operator": "Exists"}]]),
    )
