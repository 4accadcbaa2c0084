"""`portavox loadtest`, which passes its arguments on to the load test's own parser."""

import typer


def loadtest(context: typer.Context) -> None:
    """Measure a running server's throughput, latency and errors under load."""
    from portavox.loadtest.command import main

    raise typer.Exit(main(context.args, "portavox loadtest"))
