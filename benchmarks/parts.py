"""The command line of a benchmark that is made of parts, each of which yields lines."""

import argparse
from collections.abc import Callable, Iterator

from mlcc_lab.results import describe_commit


def run_parts(description: str | None, *parts: Callable[[], Iterator[str]]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=by_name, nargs="+", default=by_name)
    for name in parser.parse_args().only:
        for line in by_name[name]():
            print(line, flush=True)
    print(f"Measured on `{describe_commit()}`.")
