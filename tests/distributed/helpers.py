import markovia as mk

MODEL = mk.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], mk.Gaussian([0, 2], [1, 2]))
KEY_COLUMNS = {"sequence": "user", "order": "time"}


def write_parquet_files(frame, directory):
    """Write files of very different sizes, one of them empty."""
    directory.mkdir()
    for index, (start, stop) in enumerate([(0, 3), (3, 3), (3, 9000), (9000, None)]):
        frame[start:stop].to_parquet(directory / f"{index}.parquet", index=False)
    return directory
