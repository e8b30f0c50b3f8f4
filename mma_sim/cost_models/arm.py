"""What a layer does on the Arm cores, in floats under ONNX Runtime."""

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.plan import LayerTask
from mma_sim.cost_models.work import Work


def arm_work(task: LayerTask, deployment: Deployment) -> Work:
    values = sum(buffer.tensor.elements for buffer in task.inputs + task.outputs)
    return Work(arm={"arm_step": 5000 + 2 * values + 0.45 * task.layer.macs / deployment.arm_cores_used})
