"""Print Markdown tables one row at a time, so that a long benchmark shows its progress."""


def print_header(column_names):
    print_row(column_names)
    print("|---" * len(column_names) + "|", flush=True)


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)
