"""Sequences that are not a table's column: wide tables, words and FASTA."""

import numpy as np
import pytest


def list_sequences(loaded):
    return [each.tolist() for each in loaded.sequences]


@pytest.mark.parametrize(
    "text",
    [
        "t1,t2,t3\na,a,b\nb,b,a\na,b,\n",
        "a,a,b\nb,b,a\na,b\n",
        "id,2001,2002,2003\n7,a,a,b\n8,b,b,a\n9,a,b,NA\n",
        "subject,t1,t2,t3\n101,a,a,b\n102,b,b,a\n103,a,b,\nTotal,3,3,2\n",
        "1,2,3\na,a,b\nb,b,a\na,b,\n",
        '"","V1","V2","V3"\n"1","a","a","b"\n"2","b","b","a"\n"3","a","b",NA\n',
        "Panel survey\n\nID;w1;w2;w3\nx;a;a;b\ny;b;b;a\nz;a;b;\n",
    ],
)
def test_wide_table(read_file, text):
    assert list_sequences(read_file(text, wide=True)) == [list("aab"), list("bba"), list("ab")]


def test_wide_rows_of_any_length(read_file):
    lengths = [1, 2, *[3] * 500, 40, 1]
    text = "".join(",".join(("ab" * 20)[:length]) + "\n" for length in lengths)
    assert read_file(text, wide=True).sequences.lengths.tolist() == lengths


def test_wide_years_after_several_labels(read_file):
    text = "Country,Code,2019,2020,2021,\nChile,CHL,1.5,..,9,\nPeru,PER,1.25,2,,\n"
    sequences = read_file(text, wide=True).sequences
    assert sequences.keys.tolist() == ["Chile", "Peru"]
    np.testing.assert_array_equal(sequences.values, [1.5, np.nan, 9, 1.25, 2])


def test_wide_numbers_with_keys_and_gaps(read_file):
    text = "country,2020,2021,2022\nChad,1.5,,3\nPeru,4,5,\n"
    loaded = read_file(text, wide=True)
    assert loaded.sequences.keys.tolist() == ["Chad", "Peru"]
    np.testing.assert_array_equal(loaded.sequences.values, [1.5, np.nan, 3, 4, 5])
    assert list_sequences(read_file(text, "2022", "2020", sequence="country", wide=True))[0] == [
        3,
        1.5,
    ]
    with pytest.raises(ValueError, match=r"line 3 .* distinct key"):
        read_file("id,a,b\n1,2,3\n1,4,5\n", wide=True)


@pytest.mark.parametrize("separator", [">", "->", "→", ","])
def test_words_with_separator(read_file, separator):
    text = "ad > direct mail>ad\n\nad >\n".replace(">", separator)
    loaded = read_file(text, format="words", separator=separator)
    assert list_sequences(loaded) == [["ad", "direct mail", "ad"], ["ad"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (">a\nAC--GT.A\n", b"ACNNGTNA"),
        (">a\nA-----------C\n", b"ANNNNNNNNNNNC"),
        (">p\nMK-LVE.\n", b"MKXLVEX"),
    ],
)
def test_alignment_gaps_are_missing(read_file, text, expected):
    assert read_file(text).sequences.values.tobytes() == expected


def test_bases_with_no_header(read_file):
    bases = "".join(np.random.default_rng(0).choice(list("ACGT"), 200))

    def wrap_bases(width):
        return "".join(bases[i : i + width] + "\n" for i in range(0, len(bases), width))

    for text, options in (
        (bases, {}),
        (wrap_bases(70).lower(), {}),
        (wrap_bases(25), {"format": "fasta"}),
    ):
        assert read_file(text, **options).sequences.values.tobytes().decode() == bases
    with pytest.raises(ValueError, match=r"--format fasta .* --format letters"):
        read_file(wrap_bases(25))
