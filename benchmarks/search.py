"""Candidates a second of `search --no-train`, and its table against full estimates of random candidates.

python -m benchmarks.search [DESIGN ...] [--check N]
"""

import argparse
import resource
import subprocess
from json import loads
from random import Random

from benchmarks.timing import MMASIM
from mma_sim.analysis.search.cost_table import CostTable
from mma_sim.analysis.search.probing import SectionProber
from mma_sim.analysis.search.spaces import BUILT_IN_ESTIMATES, FullEstimates, search_space
from mma_sim.compiler.deployment import Deployment
from mma_sim.models import ModelOptions
from mma_sim.reports.tables import Column, print_table

# Nothing spills on the TDA4VM, and nearly every candidate does on the AM62A.
CASES = [
    ("mmanet", "tda4vm", "--fps 90 --max-weight-share 60%"),
    ("mmanet", "am62a", "--fps 30"),
    ("ladder", "tda4vm", "--max-time-ms 3"),
    ("ladder", "am62a", "--fps 100"),
]
COLUMNS = [
    Column("case", "Search"),
    Column("candidates", "Candidates", ",d"),
    Column("estimated", "In full", ",d"),
    Column("exhaustive", "Exhaustive"),
    Column("cpu_s", "CPU s", ".1f"),
    Column("rate", "Candidates/s", ",.0f"),
]


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(design, target, budget):
    """The whole command, with PyTorch's import."""
    command = [MMASIM, "search", design, "--no-train", "--target", target, *budget.split(), "--format", "json"]
    started_s = children_cpu_s()
    report = loads(subprocess.run(command, capture_output=True, check=True).stdout)
    cpu_s = children_cpu_s() - started_s
    return {**report, "case": f"{design} {target} {budget}", "cpu_s": cpu_s, "rate": report["candidates"] / cpu_s}


def worst_error(design, target, count):
    """The largest relative error of the table's latency, over `count` random candidates."""
    space = search_space(design, None, ModelOptions(), Deployment(target), None)
    prober = SectionProber(FullEstimates(space, BUILT_IN_ESTIMATES), reserve=0)
    prober.probe()
    table, random, errors = CostTable(prober), Random(0), []
    while len(errors) < count:
        position = tuple(map(random.randrange, table.shape))
        if not table.needs_full_estimate[position]:
            in_full = space.estimate(space.grid.point_at(position))
            errors.append(abs(table.estimate_at(position).call_time_us / in_full.call_time_us - 1))
    return max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*")
    parser.add_argument("--check", type=int, metavar="N", help="compare N candidates of each case, and time nothing")
    arguments = parser.parse_args()
    cases = [case for case in CASES if not arguments.designs or case[0] in arguments.designs]
    if not arguments.check:
        print_table(COLUMNS, [timed(*case) for case in cases])
        return
    for design, target, _ in cases:
        print(f"{design} on {target}: worst relative error {worst_error(design, target, arguments.check):.1e}")


if __name__ == "__main__":
    main()
