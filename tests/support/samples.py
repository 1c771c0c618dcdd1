"""Small tables, and how spreadsheets save them."""

GAVEL = (
    "LM (batch size 20)\ttrain a,b\t-n\t1\t80000\t0.000000\t8\n"
    "Transformer (batch size 32)\ttrain\t-n\t1\t80000\t12.500000\t8\n"
    "ResNet-50 (batch size 32)\ttrain\t-n\t1\t1000\t20.000000\t1\n"
)


def as_from_a_spreadsheet(text, delimiter):
    rows = [line.replace(delimiter, ";") for line in text.splitlines()]
    return "\r\n".join(["\ufeffExport of May;;;", ";;;", *rows[:2], "", *rows[2:], ";;;", ""])
