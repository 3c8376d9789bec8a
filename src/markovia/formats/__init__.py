"""File input and output: delimited text, workbooks, Parquet, FASTA and plain text."""
