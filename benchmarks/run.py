"""Runs the benchmarks, or those that are named, and prints each figure beside its target."""

import os
import platform
import sys
from importlib import import_module

from figures import Figure

GROUPS = (
    "startup",
    "stop",
    "snapshots",
    "undo",
    "drafts",
    "sandbox",
    "steps",
    "peers",
    "agents",
    "chat",
    "web",
    "workers",
)


def _row(figure: Figure) -> str:
    def amount(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    ratio = f"{figure.ours / figure.baseline:.2f}" if figure.baseline else ""
    baseline = f"{amount(figure.baseline)} {figure.unit}" if figure.baseline else ""
    verdict = "" if figure.target is None else f"{figure.target:g}{'' if figure.met else ', MISSED'}"
    return f"| {figure.name} | {amount(figure.ours)} {figure.unit} | {baseline} | {ratio} | {verdict} |"


def main(names: list[str]) -> int:
    if unknown := set(names) - set(GROUPS):
        sys.exit(f"There is no benchmark {unknown.pop()}. They are: {', '.join(GROUPS)}")
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| figure | Interlock | baseline | ratio | target |\n| --- | --- | --- | --- | --- |", flush=True)
    missed = 0
    for name in names or GROUPS:
        for figure in import_module(name).measure():
            print(_row(figure), flush=True)
            missed += not figure.met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
