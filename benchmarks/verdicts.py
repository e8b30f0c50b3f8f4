"""How often the rules of TIDL 11.0 give the verdict that TI's compiler gave on one-node graphs.

python -m benchmarks.verdicts FOLDER prints the scores in docs/offload.md, and fails below 97% on either verdict.
FOLDER holds cases.py, which is run: its CASES each have an `op` and a `runs_on`, and its `model_of` builds one as ONNX.
The cases come from TI's unit-test reports, whose licence keeps them out of this project.
"""

import runpy
import sys
from collections import Counter
from pathlib import Path

import click

import mma_sim

TARGET, RELEASE = "am68a", "11.0"
LEAST_AGREEMENT = 0.97


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    if not (folder / "cases.py").is_file():
        raise click.BadParameter(f"{folder} has no cases.py")
    source = runpy.run_path(str(folder / "cases.py"))
    counts: Counter[str] = Counter()
    misses: dict[str, Counter[str]] = {"c7x": Counter(), "arm": Counter()}
    for case in source["CASES"]:
        (node,) = mma_sim.estimate(source["model_of"](case), target=TARGET, tidl=RELEASE).plan.node_verdicts()
        counts[case["runs_on"]] += 1
        if node["runs_on"] != case["runs_on"]:
            misses[case["runs_on"]][case["op"]] += 1
    agreements = {verdict: 1 - missed.total() / counts[verdict] for verdict, missed in misses.items()}
    print("| TI's verdict | Cases | Agreement | Misses |\n|---|--:|--:|---|")
    for verdict, missed in misses.items():
        by_operator = ", ".join(f"{count} {op}" for op, count in missed.most_common()) or "none"
        print(f"| {verdict} | {counts[verdict]:,} | {agreements[verdict]:.1%} | {by_operator} |")
    sys.exit(min(agreements.values()) < LEAST_AGREEMENT)


if __name__ == "__main__":
    main()
