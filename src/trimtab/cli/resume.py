"""`trimtab resume`."""

import click

from trimtab.cli import options
from trimtab.cli.pause import set_switch


@click.command("resume", epilog="\b\nExample:\n  trimtab resume --context production")
@options.cluster
@options.history_configmap
def command(kubeconfig: str | None, context: str | None, history_configmap: tuple[str, str]) -> None:
    """Allow evictions again after `trimtab pause`."""
    for key in set_switch(kubeconfig, context, history_configmap, None):
        click.echo(f"Resumed, in the ConfigMap {key}.")
