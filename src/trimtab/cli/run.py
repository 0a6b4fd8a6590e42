"""`trimtab run`."""

from typing import Any

import click

from trimtab.cli import options, service_flags
from trimtab.cli.go_flags import CONTEXT_SETTINGS

_EXAMPLES = """\b
Examples:
  trimtab run --config scheduler.yaml --policy-config-file policy.yaml --descheduling-interval=5m
"""


@click.command("run", context_settings=CONTEXT_SETTINGS, epilog=_EXAMPLES)
@service_flags.descheduling
@options.config
@service_flags.shared
@service_flags.scheduling
@service_flags.telemetry
def command(**flags: Any) -> None:
    """Place and move pods in one process, which holds room for each pod that it evicts.

    It takes the flags of both jobs. Without --config it places the pods whose schedulerName is trimtab.
    """
    from trimtab.cli.service import serve

    serve(flags, schedules=True, deschedules=True)
