"""Builds a folder that holds only some of the installed packages, to test what a program needs."""

from importlib import metadata

from packaging.requirements import Requirement


def link_packages(requirements, folder):
    """Link the packages that `requirements` name, and all that they require, into `folder`."""
    pending = list(map(Requirement, requirements))
    seen = set()
    while pending:
        requirement = pending.pop()
        if str(requirement) in seen:
            continue
        seen.add(str(requirement))
        link_files(requirement.name, folder)
        for needed in map(Requirement, metadata.requires(requirement.name) or ()):
            extras = requirement.extras or {""}
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
                pending.append(needed)


def link_files(name, folder):
    """Link one package into `folder`, without what it requires."""
    package = metadata.distribution(name)
    paths = [line.split(",")[0].split("/") for line in package.read_text("RECORD").splitlines()]
    # Several packages share a namespace such as `opentelemetry`, so only this one's part of it is linked.
    regular = {path[0] for path in paths if path[1:] == ["__init__.py"] or path[0].endswith(".dist-info")}
    for top in {path[0] if path[0] in regular else "/".join(path[:2]) for path in paths}:
        link = folder / top
        if not top.startswith(("..", "__pycache__")) and not link.exists():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(package.locate_file(top))
