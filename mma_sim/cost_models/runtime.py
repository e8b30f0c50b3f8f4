"""What the runtime does for each subgraph, on an Arm core."""

from mma_sim.compiler.plan import CallTask
from mma_sim.cost_models.work import Work


def call_work(task: CallTask) -> Work:
    """One exchange of messages, and a copy of each input and output to or from the memory that the C7x shares."""
    return Work(arm={"call": 1, "host_byte": sum(buffer.size_bytes for buffer in task.crossing)})
