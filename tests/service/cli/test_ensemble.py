"""`portavox ensemble`, and the commands that use its selector."""

import json

import numpy as np
import pytest
import soundfile

from portavox import Transcriber
from portavox_models.starter import sample
from support import NEMO

TDT, JASPER = NEMO / "fastconformer_tdt.nemo", NEMO / "jasper.nemo"
PLAIN = {"device": "cpu", "precision": "fp32"}
UNKNOWN = np.array_split(sample.waveform(), 3)  # each tiny model makes other nonsense of these
MODEL_FLAGS = ["--model", TDT, "--extra-model", JASPER, "--device", "cpu", "--precision", "fp32"]


@pytest.mark.parametrize("better", [TDT, JASPER], ids=lambda path: path.stem)
def test_the_command_fits_a_selector_that_the_other_commands_use(portavox, tmp_path, better):
    def run_json(command, *arguments):
        status, output, errors = portavox(command, *MODEL_FLAGS, *arguments)
        assert status == 0, errors
        return json.loads(output)

    manifest, selector = tmp_path / "rows.jsonl", tmp_path / "selector.json"
    with Transcriber(better, **PLAIN) as transcriber, manifest.open("w") as rows:
        for number, waveform in enumerate(UNKNOWN):
            path = tmp_path / f"{number}.wav"
            soundfile.write(path, waveform, 16_000)
            print(
                json.dumps({"audio_filepath": path.name, "text": transcriber.transcribe(path).text}),
                file=rows,
            )
    wer = run_json("ensemble", manifest, "--output", selector, "--json")["wer"]
    assert wer[better.stem] == 0 < max(wer.values())
    report = run_json("evaluate", manifest, "--ensemble", selector, "--json")
    assert (report["model"], report["wer"]) == ("ensemble", 0)
    reply = run_json("transcribe", path, "--ensemble", selector, "--format", "json")
    assert {segment["model"] for segment in reply["segments"]} == {better.stem}
    status, _, errors = portavox("ensemble", *MODEL_FLAGS, manifest, "--output", manifest)
    assert status == 1 and "would be overwritten" in errors
