"""The changes that alter a network's function, so that it needs training afterwards."""

from mma_sim.transforms.redesigns.channels import TO_FIT_L3, TO_MULTIPLES
from mma_sim.transforms.redesigns.convolutions import TO_DSC, TO_SQUARE, TO_STANDARD
from mma_sim.transforms.redesigns.structure import ARGMAX_FIRST, DROP_ATTENTION, READ_IMAGE_ONCE, TO_RELU

REDESIGNS = (
    TO_DSC,
    TO_STANDARD,
    TO_SQUARE,
    TO_MULTIPLES,
    TO_RELU,
    DROP_ATTENTION,
    READ_IMAGE_ONCE,
    TO_FIT_L3,
    ARGMAX_FIRST,
)
