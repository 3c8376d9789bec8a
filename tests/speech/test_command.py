"""`markovia speech`."""

import json
from pathlib import Path

import numpy as np

from markovia.cli import main

from .recordings import write_audio


def test_train_evaluate_recognize_and_align(corpus, monkeypatch, capsys):
    def run_command(arguments):
        assert main(["speech", *arguments.split()]) == 0
        return capsys.readouterr().out

    paths, texts = corpus
    monkeypatch.chdir(paths[0].parent)
    rows = [f"{path.name};{text}\n" for path, text in zip(paths, texts, strict=True)]
    rows.append(f"{write_audio('room.wav', np.zeros(4000))};\n")
    Path("list.csv").write_text("Path;Transcript\n" + "".join(rows))
    run_command("train list.csv --components 1 --copies 0 -o words.json")
    assert json.loads(run_command("evaluate words.json list.csv --json"))["errors"] == 0
    assert run_command("recognize words.json 0.wav") == f"path,transcript\n0.wav,{texts[0]}\n"

    rows = json.loads(run_command("recognize words.json 0.wav --words --json"))
    assert [row["word"] for row in rows if row["confidence"] > 0.5] == texts[0].split()

    Path("out").mkdir()
    run_command("recognize words.json 0.wav -o out/list.csv")
    table = Path("out/list.csv").read_text()
    Path("out/uppercase.csv").write_text(table.replace(texts[0], texts[0].upper()))
    assert main(["speech", "evaluate", "words.json", "out/uppercase.csv"]) == 1
    output = run_command("evaluate words.json out/uppercase.csv --near-names same --json")
    assert json.loads(output)["errors"] == 0

    output = run_command(f"align words.json 0.wav {texts[0]} --textgrid")
    assert output.startswith('File type = "ooTextFile"')
