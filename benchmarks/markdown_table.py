"""Print Markdown tables one row at a time."""


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*column_names):
    print()
    print_row(*column_names)
    print("|" + "---|" * len(column_names))
