"""`markovia tagger`."""

import json
from pathlib import Path

import pytest

from markovia.cli import main
from markovia.tagging import Tagger, conllu


@pytest.fixture
def run_command(tagger, conllu_text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tagger.save("tagger.json")
    Path("one.conllu").write_text(conllu_text)

    def run_command(arguments):
        assert main(["tagger", *arguments.split()]) == 0
        return capsys.readouterr().out

    return run_command


def test_tag_changes_only_tags(run_command, conllu_text):
    expected = conllu_text.replace("X\tPRP", "PRON\tPRP").replace("X\tVB", "VERB\tVB")
    assert run_command("tag tagger.json one.conllu") == expected
    assert "SpaceAfter=No|Confidence=" in run_command("tag tagger.json one.conllu --confidence")


def test_tag_tokenized_text(run_command):
    Path("plain.txt").write_text("the dog barked\n")
    document = conllu.Document(run_command("tag tagger.json plain.txt"))
    assert document.list_tagged_sentences("upos") == [
        [("the", "DET"), ("dog", "NOUN"), ("barked", "VERB")]
    ]


def test_train_and_evaluate(run_command):
    run_command("train one.conllu --tags xpos -o xpos.json")
    assert json.loads(run_command("evaluate xpos.json one.conllu --json"))["accuracy"] == 1
    result = json.loads(run_command("evaluate tagger.json one.conllu --json"))
    assert result["confusions"] == [["X", "PRON", 1], ["X", "VERB", 1]]


def test_text_is_split_unless_it_is_tokens(run_command):
    Tagger.train([[("dog", "NOUN"), (",", "PUNCT")]] * 3).save("tagger.json")
    Path("plain.txt").write_text("dog, dog\n")
    for option, expected in ("", ["dog", ",", "dog"]), ("--format tokens", ["dog,", "dog"]):
        output = run_command(f"tag tagger.json plain.txt {option}")
        assert conllu.Document(output).list_words() == [expected]
