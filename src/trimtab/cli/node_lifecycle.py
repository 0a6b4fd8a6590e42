"""`trimtab node-lifecycle`."""

from typing import Any

import click

from trimtab.cli import service_flags
from trimtab.cli.go_flags import CONTEXT_SETTINGS, duration
from trimtab.errors import InputError

LEASE = "trimtab-node-lifecycle"
PORT = 10258

_EXAMPLES = """\b
Examples:
  trimtab node-lifecycle --cloud-provider=aws --dry-run
"""


@click.command("node-lifecycle", context_settings=CONTEXT_SETTINGS, epilog=_EXAMPLES)
@click.option("--cloud-provider", required=True, metavar="NAME", help="aws, or a provider from another package.")
@click.option("--cloud-region", default="", metavar="NAME", help="Default for aws: $AWS_REGION, then the profile's.")
@duration("--node-monitor-period", "The time between looks at the nodes.", default="5s", show_default=True)
@click.option(
    "--max-deletions",
    type=click.IntRange(0),
    default=5,
    show_default=True,
    help="The most nodes deleted in any --deletion-period. 0 only taints.",
)
@duration("--deletion-period", "See --max-deletions.", default="1m", show_default=True)
@duration(
    "--min-node-age", "A younger node stays when its instance is merely not found.", default="5m", show_default=True
)
@service_flags.shared
def command(cloud_provider: str, cloud_region: str, **flags: Any) -> None:
    """Delete the nodes whose cloud instance is gone, and taint those whose instance is stopped.

    Nodes that are Ready are never deleted. Run it only where no cloud controller manager does this job.
    """
    import dataclasses

    from trimtab.cli import logs
    from trimtab.cli.service_options import client_of, election_of, given_flags, serving_of
    from trimtab.cloud.provider import load_provider
    from trimtab.config.scheduler import ClientConnection, LeaderElection
    from trimtab.controllers.node_lifecycle import LifecycleOptions, run_node_lifecycle

    given = given_flags(flags)
    logs.set_up(given["verbosity"], given["logging_format"])
    for name in ("node_monitor_period", "deletion_period"):
        if not given[name]:
            raise InputError(f"--{name.replace('_', '-')} must be longer than 0")
    options = LifecycleOptions(**{field.name: given[field.name] for field in dataclasses.fields(LifecycleOptions)})
    cloud = load_provider(cloud_provider, cloud_region)
    election = election_of(given, LeaderElection(resource_name=LEASE))
    run_node_lifecycle(client_of(given, ClientConnection()), election, serving_of(given, PORT), cloud, options)
