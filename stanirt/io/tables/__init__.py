"""Input and output of tables: text, xlsx, SPSS, Stata and parquet files."""
