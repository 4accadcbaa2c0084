"""Runs the `portavox` command with the kit's stubs: `python -m kit.command serve`."""

from kit import stubs

if __name__ == "__main__":
    stubs.install()
    from portavox.cli import main

    main()
