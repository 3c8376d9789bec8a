"""A damaged tagger file raises ValueError on loading."""

import pytest

from markovia.tagging import Tagger

from .mutations import DELETE, REPLACEMENTS, list_fields, read_sample, write_mutation

SAMPLE = read_sample("tagger.json")  # It has 11 words, 4 tags and 5 states.


def is_valid_mutation(field, replacement):
    """Any string is a word or a tag, and a classifier weight may be negative."""
    if field[0] in ("words", "tags"):
        return len(field) == 2 and replacement == "text"
    return field[:-1] == ("guesser", 1) and replacement == -1


@pytest.mark.parametrize("key", ["words", "tags", "counts", "guesser", "column"])
def test_every_field_is_validated(key, tmp_path):
    for field in list_fields({key: SAMPLE[key]}):
        for replacement in REPLACEMENTS:
            path = write_mutation(tmp_path / "tagger.json", SAMPLE, field, replacement)
            if is_valid_mutation(field, replacement):
                assert len(Tagger.load(path).tag([["the", "zebra"]])[0]) == 2
            else:
                with pytest.raises(ValueError, match="damaged"):
                    Tagger.load(path)


@pytest.mark.parametrize(
    ("field", "replacement", "message"),
    [
        (("counts", 0, 0, 1), 5, r"counts\[0\]\[0\]\[1\] is 5, but it must be from 0 to 4"),
        (("counts", 0, 1, 1), 5, "from 0 to 4"),
        (("counts", 1, 0, 0), 11, "from 0 to 10"),
        (("counts", 2, 1, 0), 4, "from 0 to 3"),
        (("counts", 2, 2, 0), 5, "from 0 to 4"),
        (("counts", 1, 3, 0), 0, r"counts\[1\]\[3\]\[0\] is 0"),
        (("counts", 0), [[], [], [], []], "nonzero length"),
        (("counts", 1, 0, 0), DELETE, r"counts\[1\] .* got \[12, 13, 13, 13\]"),
        (("counts", 2, 1, 11), 3, r"same \(word, tag\) pairs"),
        (("words",), [*SAMPLE["words"], "extra"], "all 12 words"),
        (("tags",), [*SAMPLE["tags"], "EXTRA"], "all 5 tags"),
        (("words", 1), "the", "'the'"),
        (("tags", 1), "VERB", "'VERB'"),
        (("guesser", 0, -1), 1 << 21, "from 0 to 2097151"),
        (("guesser", 0, 1), 0, r"guesser\[0\]\[1\] is 0"),
        (("guesser", 1, 0), DELETE, r"guesser\[1\] must flatten shape"),
    ],
)
def test_error_locates_inconsistent_field(field, replacement, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        Tagger.load(write_mutation(tmp_path / "tagger.json", SAMPLE, field, replacement))


def test_extreme_weights_give_finite_confidences(tmp_path):
    weights = [(2**31 - 1) * (-1) ** (i % 3) for i in range(len(SAMPLE["guesser"][1]))]
    tagger = Tagger.load(write_mutation(tmp_path / "tagger.json", SAMPLE, ("guesser", 1), weights))
    (pairs,) = tagger.tag_with_confidence([["the", "Zebra", "quacked"]])
    assert all(0 < confidence <= 1 for _, confidence in pairs)
