"""The steps, in order of worth, and the time that each stage may take."""

from typing import NamedTuple


class Step(NamedTuple):
    name: str
    function: str  # as module:name; it takes a Context and then `arguments`, and yields findings
    arguments: tuple[str, ...] = ()


class Stage(NamedTuple):
    """Its steps run side by side. Time that it leaves goes to the next stage."""

    seconds: int
    steps: tuple[Step, ...]


MINUTES = 8  # for all budgets, with room to unpack and to write the report
DEVICE = Stage(30, (Step("device", "kit.checks:device"),))
STAGES = (
    Stage(
        100,
        (
            Step("weights", "kit.weights:write_all"),
            *(
                Step(f"parity {precision} {group}", "kit.checks:parity", (precision, group))
                for precision in ("fp32", "16-bit")
                for group in ("fastconformers", "others")
            ),
            Step("attention", "kit.attention:check"),
            Step("losses", "kit.checks:losses"),
            Step("graphs", "kit.checks:graphs"),
            Step("memory", "kit.checks:out_of_memory"),
        ),
    ),
    # Whatever is timed has the machine to itself.
    Stage(70, (Step("parakeet 16-bit", "kit.speed:ours", ("parakeet", "16-bit")),)),
    Stage(55, (Step("jasper 16-bit", "kit.speed:ours", ("jasper", "16-bit")),)),
    Stage(80, (Step("http", "kit.serving:load_test"),)),
    Stage(45, (Step("parakeet fp32", "kit.speed:ours", ("parakeet", "fp32")),)),
    Stage(40, (Step("jasper fp32", "kit.speed:ours", ("jasper", "fp32")),)),
    Stage(45, (Step("transformers", "kit.speed:peer"),)),
)
