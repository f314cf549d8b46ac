"""A script that converts an SPSS or Stata file on stdin to a pickle on stdout.

ReadStat, pyreadstat's C library, can crash on a corrupt file, so it runs in a child process. The
arguments are the file format and the largest number of cells to read.
"""

import io
import pickle
import sys


def main() -> None:
    """Write the cell count, the values by column and the value labels by column."""
    import pyreadstat

    file_format, max_cells = sys.argv[1:]
    read_file = pyreadstat.read_sav if file_format == "sav" else pyreadstat.read_dta
    content = sys.stdin.buffer.read()
    values, metadata = read_file(io.BytesIO(content), metadataonly=True, output_format="dict")
    cell_count = (metadata.number_rows or 0) * metadata.number_columns
    if cell_count <= int(max_cells):
        # By default, the file's missing-value codes are returned as missing values.
        values, metadata = read_file(io.BytesIO(content), output_format="dict")
    pickle.dump((cell_count, values, metadata.variable_value_labels), sys.stdout.buffer)


if __name__ == "__main__":
    main()
