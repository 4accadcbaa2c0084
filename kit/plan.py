"""Lists the steps, the most important first, and the time that each stage may take."""

from collections.abc import Sequence
from typing import NamedTuple


class Step(NamedTuple):
    name: str
    function: str  # as module:name; it takes a Context and then `arguments`, and yields findings
    arguments: tuple[str, ...] = ()


class Stage(NamedTuple):
    """Steps that run in parallel. Time that a stage does not use goes to the next one."""

    seconds: int
    steps: tuple[Step, ...]


MINUTES = 9.5  # the stages' times add up to a little less, which leaves time to unpack and to report
DEVICE = Stage(30, (Step("device", "kit.checks:device"),))
STAGES = (
    Stage(
        100,
        (
            Step("weights", "kit.weights:write_all"),
            Step("streaming weights", "kit.nemotron_weights:write_step"),
            *(
                Step(f"parity {precision} {group}", "kit.checks:parity", (precision, group))
                for precision in ("fp32", "16-bit")
                for group in ("fastconformers", "others")
            ),
            Step("attention", "kit.attention:check"),
            Step("losses", "kit.checks:losses"),
            Step("graphs", "kit.checks:graphs"),
            Step("canary", "kit.checks:canary"),
            Step("memory", "kit.checks:out_of_memory"),
        ),
    ),
    # Each timed step is a stage of its own, so that it has the machine to itself.
    Stage(60, (Step("parakeet 16-bit", "kit.speed:time_portavox", ("parakeet", "16-bit")),)),
    Stage(45, (Step("jasper 16-bit", "kit.speed:time_portavox", ("jasper", "16-bit")),)),
    Stage(70, (Step("http", "kit.serving:load_test"),)),
    Stage(50, (Step("whisper 16-bit", "kit.speed:time_portavox", ("whisper", "16-bit")),)),
    Stage(30, (Step("streaming steps", "kit.streaming:check_and_time", ("16-bit",)),)),
    Stage(30, (Step("training", "kit.training:time_steps"),)),
    Stage(35, (Step("parakeet fp32", "kit.speed:time_portavox", ("parakeet", "fp32")),)),
    Stage(30, (Step("jasper fp32", "kit.speed:time_portavox", ("jasper", "fp32")),)),
    Stage(25, (Step("transformers", "kit.speed:time_transformers"),)),
    Stage(30, (Step("live", "kit.live:count_streams", ("parakeet",)),)),
    Stage(20, (Step("streaming live", "kit.live:count_streams", ("nemotron",)),)),
)


def stages_with(prefixes: Sequence[str]) -> list[Stage]:
    """Return the stages with only the steps whose names start with a prefix, and those that all need."""
    wanted = ("weights", *prefixes)
    stages = [
        Stage(stage.seconds, tuple(step for step in stage.steps if step.name.startswith(wanted)))
        for stage in STAGES
    ]
    return [stage for stage in stages if stage.steps]
