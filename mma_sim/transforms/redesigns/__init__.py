"""The changes that alter a network's function or its interface."""

from mma_sim.transforms.redesigns import blocks, channels, convolutions, interface, resolution, structure

REDESIGNS = (
    convolutions.TO_DSC,
    convolutions.TO_STANDARD,
    convolutions.TO_SQUARE,
    channels.TRIM,
    channels.PRUNE,
    channels.NARROW_DECODER,
    blocks.REMOVE_BLOCKS,
    structure.TO_RELU,
    structure.DROP_ATTENTION,
    structure.READ_IMAGE_ONCE,
    resolution.OUTPUT_STRIDE,
    resolution.SMALLER_INPUT,
    interface.BYTE_INPUT,
    interface.ARGMAX,
    interface.ARGMAX_FIRST,
)
