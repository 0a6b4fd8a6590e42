"""An in-memory cluster that plays the API server and the controllers."""

from trimtab.simulation.cluster import SimulatedCluster
from trimtab.simulation.demand import Demand, Trace, Use
from trimtab.simulation.lifecycle import Timing
from trimtab.simulation.score import Limit, Score

__all__ = ["Demand", "Limit", "Score", "SimulatedCluster", "Timing", "Trace", "Use"]
