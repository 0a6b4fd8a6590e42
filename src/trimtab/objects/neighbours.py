"""The objects of other controllers that decide what a replacement looks like, and whether it comes."""

from trimtab.objects.meta import Part, Resource
from trimtab.objects.quantity import Quantity, thousandths
from trimtab.objects.selectors import Requirement


def _check(*resource_lists: dict[str, Quantity] | None) -> None:
    """So that a bad quantity is found when the object is read."""
    for quantities in resource_lists:
        for quantity in (quantities or {}).values():
            thousandths(quantity)


class ScopeRequirement(Part, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.accepts(None)

    def accepts(self, value: str | None) -> bool:
        return Requirement(self.scope_name, self.operator, self.values).accepts(value)


class ScopeSelector(Part, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Part, frozen=True):
    hard: dict[str, Quantity] | None = None
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class QuotaStatus(Part, frozen=True):
    hard: dict[str, Quantity] | None = None
    used: dict[str, Quantity] | None = None


class ResourceQuota(Resource, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()

    def __post_init__(self) -> None:
        _check(self.spec.hard, self.status.hard, self.status.used)


class TargetReference(Part, frozen=True):
    kind: str = ""
    name: str = ""


class UpdatePolicy(Part, frozen=True):
    update_mode: str | bool = "Recreate"
    """An unquoted `Off` in YAML is the boolean false."""


class ContainerPolicy(Part, frozen=True):
    container_name: str = ""
    mode: str | bool = "Auto"
    controlled_resources: tuple[str, ...] = ("cpu", "memory")
    controlled_values: str = "RequestsAndLimits"


class ResourcePolicy(Part, frozen=True):
    container_policies: tuple[ContainerPolicy, ...] = ()


class AutoscalerSpec(Part, frozen=True):
    target_ref: TargetReference | None = None
    update_policy: UpdatePolicy = UpdatePolicy()
    resource_policy: ResourcePolicy = ResourcePolicy()


class ContainerRecommendation(Part, frozen=True):
    container_name: str = ""
    target: dict[str, Quantity] | None = None

    def __post_init__(self) -> None:
        _check(self.target)


class Recommendation(Part, frozen=True):
    container_recommendations: tuple[ContainerRecommendation, ...] = ()


class AutoscalerStatus(Part, frozen=True):
    recommendation: Recommendation = Recommendation()


class VerticalPodAutoscaler(Resource, frozen=True):
    spec: AutoscalerSpec = AutoscalerSpec()
    status: AutoscalerStatus = AutoscalerStatus()


class RolloutStatus(Part, frozen=True):
    phase: str = ""


class Rollout(Resource, frozen=True):
    """Argo's."""

    status: RolloutStatus = RolloutStatus()
