"""Portavox beside NeMo, onnx-asr and transformers on the CPU: same clips, threads and checkpoint.

    scripts/peers.sh
    python benchmarks/peers.py MANIFEST [--model jasper|parakeet|starter]... [--write]

Prints the table, and exits with 1 if a target is missed. --write also stores the figures in peers.json
and redraws the table and chart in docs/performance.md. A model's figures always come from one run.
A CPU that only emulates BF16 runs no row that needs it.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import torch

from portavox_models.accelerator import detection, host
from portavox_models.checkpoints import STARTER_ENCODER

HERE = Path(__file__).resolve().parent
RESULTS, PAGE = HERE / "peers.json", HERE.parent / "docs/performance.md"
FORMAT = 1
PEER_PYTHON = HERE.parent / os.environ.get("PORTAVOX_NEMO_ENV", ".peers/nemo") / "bin/python"
FULL_SIZE = HERE.parent / os.environ.get("PORTAVOX_FULL_SIZE", ".peers/full")
ONNX = FULL_SIZE / "parakeet-tdt-0.6b-onnx"
CLIPS, SHORTEST, LONGEST = 16, 5, 10

MODELS = {
    "jasper": ("Jasper 10x5dr", FULL_SIZE / "jasper10x5dr.nemo"),
    "parakeet": ("Parakeet 0.6B", FULL_SIZE / "parakeet-tdt-0.6b.nemo"),
    "starter": ("starter", "starter"),
}
PEER_MODELS = {"onnx-asr": ONNX, "transformers": STARTER_ENCODER}
# Model, our precision, the peers of which the faster counts, and the target ratio for each batch size.
TARGETS = [
    ("jasper", "BF16", ["NeMo BF16"], {"8": 5, "1": 2}),
    ("jasper", "FP32", ["NeMo FP32"], {"8": 3, "1": 1.5}),
    ("parakeet", "BF16", ["NeMo BF16"], {"8": 1.6, "1": 1.5}),
    ("parakeet", "FP32", ["NeMo FP32"], {"8": 2, "1": 2}),
    ("parakeet", "INT8", ["NeMo BF16", "onnx-asr INT8"], {"8": 2.5, "1": 2.2}),
    ("starter", "BF16", ["transformers BF16"], {"8": 1.4}),
    ("starter", "INT8", ["transformers BF16"], {"8": 2}),
]


def plan_for(manifest):
    """Batch 1 takes every second clip by length, which halves the run and keeps the mix."""
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    rows = [row for row in rows if SHORTEST <= row["duration"] <= LONGEST][:CLIPS]
    if len(rows) < CLIPS:
        sys.exit(f"{manifest} needs {CLIPS} clips of {SHORTEST} to {LONGEST} s, at 16 kHz.")
    rows.sort(key=lambda row: row["duration"])
    paths = [str(manifest.parent / row["audio_filepath"]) for row in rows]
    return {"8": paths, "1": paths[::2]}


def run_script(python, script, *arguments):
    done = subprocess.run([python, HERE / script, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{script} {arguments[0]} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def targets_for(model, bf16):
    for name, precision, peers, ratios in TARGETS:
        if name == model and (peers := [peer for peer in peers if bf16 or not peer.endswith("BF16")]):
            yield name, precision, peers, ratios


def race(model, targets, plan, threads):
    """Each of ours runs right after its peers, so that a drifting machine treats them alike."""
    entrants = [name for _, precision, peers, _ in targets for name in (*peers, f"Portavox {precision}")]
    plan = json.dumps({size: plan[size] for size in targets[0][3]})
    results = {}
    for entrant in dict.fromkeys(entrants):
        name, precision = entrant.split()
        if name == "onnx-asr" and not (ONNX / "config.json").exists():
            print("Exporting Parakeet to ONNX, once", file=sys.stderr)
            run_script(PEER_PYTHON, "peers_export.py", MODELS[model][1], ONNX)
        python, path = (
            sys.executable if name == "Portavox" else PEER_PYTHON,
            PEER_MODELS.get(name, MODELS[model][1]),
        )
        out = run_script(python, "peers_contestant.py", name, path, precision.lower(), threads, plan)
        results[entrant] = json.loads(out.splitlines()[-1])
        print(f"{MODELS[model][0]}, {entrant}: {results[entrant]}", file=sys.stderr)
    return results


def cells(results):
    for model, result in results.items():
        for _, precision, peers, ratios in targets_for(model, "Portavox BF16" in result["entrants"]):
            for size, target in ratios.items():
                speeds = {name: figures["rtfx"][size] for name, figures in result["entrants"].items()}
                ours, peer = speeds[f"Portavox {precision}"], max(peers, key=speeds.get)
                yield MODELS[model][0], precision, size, ours, peer, speeds[peer], target


def table(results):
    lines = [
        "| Model | Precision | Batch | Portavox RTFx | Peer | Peer RTFx | Ratio | Target |",
        "|---|---|--:|--:|---|--:|--:|--:|",
    ]
    for model, precision, size, ours, peer, theirs, target in cells(results):
        verdict = f"{target}x" + ("" if ours / theirs >= target else ", missed")
        row = (
            model,
            precision,
            size,
            f"{ours:.1f}",
            peer,
            f"{theirs:.1f}",
            f"**{ours / theirs:.2f}x**",
            verdict,
        )
        lines.append(f"| {' | '.join(row)} |")
    lines += ["", "| Model | Peak memory in GB, loading included |", "|---|---|"]
    for model, result in results.items():
        peaks = ", ".join(
            f"{name} {each['peak_gb']:.1f}" for name, each in sorted(result["entrants"].items())
        )
        lines.append(f"| {MODELS[model][0]} | {peaks} |")
    machines = sorted({result["machine"] for result in results.values()})
    entrants = [entrant for result in results.values() for entrant in result["entrants"].items()]
    versions = sorted({f"{name.split()[0]} {each['version']}" for name, each in entrants})
    return "\n".join([*lines, "", f"Measured on {'; '.join(machines)}, with {', '.join(versions)}."])


def draw(results, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "portavox"})
    figure, panels = plt.subplots(
        1, len(results), figsize=(4 * len(results), 3), squeeze=False, layout="constrained"
    )
    for panel, (model, result) in zip(panels[0], results.items(), strict=True):
        speeds = {name: each["rtfx"]["8"] for name, each in result["entrants"].items()}
        names = sorted(speeds, key=speeds.get)
        colours = ["#1f6feb" if name.startswith("Portavox") else "#afb8c1" for name in names]
        panel.bar_label(
            panel.barh(names, [speeds[name] for name in names], color=colours), fmt="%.1f", padding=3
        )
        panel.set(title=MODELS[model][0], xlabel="RTFx at batch 8")
        panel.margins(x=0.15)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def write(results):
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    results = dict(sorted(((stored["models"] if stored.get("format") == FORMAT else {}) | results).items()))
    RESULTS.write_text(json.dumps({"format": FORMAT, "models": results}, indent=1) + "\n")
    between = r"(?s)(?<=<!-- peers -->\n).*?(?=<!-- /peers -->)"
    PAGE.write_text(re.sub(between, lambda _: table(results) + "\n", PAGE.read_text()))
    draw(results, PAGE.with_suffix(".svg"))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--threads", type=int, default=host.limit_threads())
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    if not PEER_PYTHON.exists():
        sys.exit(f"{PEER_PYTHON} is missing: run scripts/peers.sh")
    plan, cpu = plan_for(args.manifest), detection.cpu()
    machine = f"{cpu.name} ({cpu.architecture}), {args.threads} threads, PyTorch {torch.__version__}"
    results = {
        model: {"machine": machine, "entrants": race(model, targets, plan, args.threads)}
        for model in args.model or MODELS
        if (targets := list(targets_for(model, cpu.native_bf16)))
    }
    if not results:
        sys.exit(f"Every row for that model needs BF16, which {cpu.name} only emulates.")
    print(table(results))
    if args.write:
        write(results)
    sys.exit(any(ours / theirs < target for *_, ours, _, theirs, target in cells(results)))


if __name__ == "__main__":
    main()
