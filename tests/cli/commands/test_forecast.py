"""The dates of `markovia forecast`."""

import pandas as pd
import pytest

import markovia as mk

AMBIGUOUS_DATES = ["01/10/2023", "01/11/2023", "01/12/2023"]


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        (["29/01/2024", "30/01/2024", "31/01/2024"], "", ["2024-02-01", "2024-02-02"]),
        (["2023Q2", "2023Q3", "2023Q4"], "", ["2024-01-01", "2024-04-01"]),
        (["21:30", "22:30", "23:30"], "", ["24:30:00", "25:30:00"]),
        (["1990", "1995", "2000"], "", ["2005", "2010"]),
        (AMBIGUOUS_DATES, "--date-format %d/%m/%Y", ["2024-01-01", "2024-02-01"]),
        (AMBIGUOUS_DATES, "--date-format %m/%d/%Y", ["2023-01-13", "2023-01-14"]),
        (AMBIGUOUS_DATES, "", []),
        (["202310", "202311", "202312"], "--date-format %Y%m", ["2024-01-01", "2024-02-01"]),
        (["202310", "202311", "202312"], "", []),
    ],
)
def test_forecast_continues_only_unambiguous_dates(run_command, times, options, expected):
    pd.DataFrame({"t": times, "y": 0.5}).to_csv("data.csv", index=False)
    mk.HMM([1], [[1]], mk.Gaussian([0], [1])).save("model.json")
    run_command(f"forecast model.json data.csv -c y --order t --steps 2 -o out.csv {options}")
    table = pd.read_csv("out.csv", dtype=str)
    assert list(table.get("t", [])) == expected
    assert list(table["ahead"]) == ["1", "2"]
