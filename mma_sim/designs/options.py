"""Each design's options, as a frozen dataclass that needs no torch. The defaults are the published networks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from mma_sim.designs import DEFAULT_CLASSES, DEFAULT_SIZE
from mma_sim.designs.option_kinds import (
    FROM_PRESET,
    SIZE,
    SWITCH,
    TIMM_NAME,
    OptionKind,
    choice,
    count,
    counts,
    or_preset,
)
from mma_sim.errors import InputError
from mma_sim.parsing import Size
from mma_sim.stored import StoredTable, anything

INJECTED_CHANNELS = 3  # that MMANet takes from its first layer to each level

NO_ENCODER = "none"

_LADDER_KEYS = ("widths", "blocks", "decoder_width", "output_level")
LADDER_PRESETS = {
    "tiny": ((28, 63, 63, 63, 63), (0, 0, 2, 2, 2), 63, 3),
    "small": ((28, 63, 63, 127, 127), (0, 0, 2, 2, 2), 63, 2),
    "wide": ((28, 63, 127, 127, 127), (0, 1, 2, 2, 2), 63, 2),
}

_DEPTH = count(1, 100)
_WIDTH = count(4, 256)
_CONV_FORM = choice("auto", "standard", "dsc")


def _option(default: object, kind: OptionKind, meaning: str) -> Any:
    return field(default=default, metadata={"kind": kind, "meaning": meaning})


@dataclass(frozen=True, kw_only=True)
class DesignOptions:
    summary: ClassVar[str]

    classes: int = _option(DEFAULT_CLASSES, count(1, 1024), "Classes to tell apart")
    head: str = _option("scores", choice("scores", "resize", "argmax"), "Where the network ends")

    def __post_init__(self) -> None:
        for option in fields(self):
            object.__setattr__(self, option.name, option.metadata["kind"].read(getattr(self, option.name), option.name))

    @classmethod
    def from_mapping(cls, values: Mapping[str, object]) -> Self:
        """Options by name, in any letter case and with hyphens or underscores."""
        options = StoredTable({option.name: anything for option in fields(cls)})
        return cls(**options(dict(values), f"the options of {cls.__name__.removesuffix('Options')}"))

    def resolved(self) -> Self:
        """The same options, with every choice that was left to the simulator made."""
        return self

    def to_dict(self) -> dict[str, Any]:
        return {option.name: _json_value(getattr(self, option.name)) for option in fields(self)}

    @classmethod
    def describe(cls) -> list[dict[str, str]]:
        return [
            {
                "option": option.name,
                "default": _typed_text(_json_value(option.default)),
                "accepts": option.metadata["kind"].accepts,
                "meaning": option.metadata["meaning"],
            }
            for option in fields(cls)
        ]


def _typed_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value).lower()


def _json_value(value: object) -> object:
    if isinstance(value, Size):
        return str(value)
    return list(value) if isinstance(value, tuple) else value


@dataclass(frozen=True, kw_only=True)
class _PReluOptions(DesignOptions):
    activation: str = _option("prelu", choice("prelu", "relu"), "The activation function")


class ContextNetOptions(DesignOptions):
    summary = "A shallow branch at full size beside a deep one on a shrunken image"


class EDANetOptions(DesignOptions):
    summary = "Densely connected blocks of 3x1 and 1x3 convolutions"


class ERFNetOptions(DesignOptions):
    summary = "Residual blocks of 3x1 and 1x3 convolutions, with a transposed-convolution decoder"


class FastSCNNOptions(DesignOptions):
    summary = "Inverted residual blocks at 1/32 size, fused with the detail at 1/8"


class DABNetOptions(_PReluOptions):
    summary = "Bottlenecks of depthwise 3x1 and 1x3 convolutions"


class ESPNetv2Options(_PReluOptions):
    summary = "Grouped 1x1 convolutions and pyramids of dilated depthwise ones"


@dataclass(frozen=True, kw_only=True)
class CGNetOptions(_PReluOptions):
    summary = "Plain and dilated depthwise convolutions side by side, with channel attention"

    attention: bool = _option(True, SWITCH, "FGlo channel attention in every block")


@dataclass(frozen=True, kw_only=True)
class LMFFNetOptions(_PReluOptions):
    summary = "Made for a GPU: split bottlenecks, feature fusion and an attention decoder"

    m: int = _option(3, _DEPTH, "Blocks at 1/4 size")
    n: int = _option(8, _DEPTH, "Blocks at 1/8 size")
    stages: int = _option(2, count(1, 4), "Stages; each halves the size")
    deep_blocks: tuple[int, ...] = _option((4, 1), counts(32, 2, 2), "Blocks in stages 3 and 4")
    block: str = _option("sem", choice("sem", "bottleneck", "dab", "ssnbt", "erfnet"), "The repeated block")
    dilation: bool = _option(True, SWITCH, "Dilation in the blocks")
    ffm: bool = _option(True, SWITCH, "The feature fusion modules")
    short_connection: bool = _option(True, SWITCH, "Fusion reads its blocks' input")
    long_connection: bool = _option(True, SWITCH, "Fusion reads the downscaled image")
    attention: str = _option("pmca", choice("pmca", "se", "none"), "Attention on the short connection")
    decoder: str = _option("mad", choice("mad", "erfnet", "none"), "What turns features into scores")


@dataclass(frozen=True, kw_only=True)
class LadderOptions(DesignOptions):
    summary = "Made for the MMA: a few dense 3x3 layers, and a decoder that climbs back level by level"

    preset: str = _option("wide", choice(*LADDER_PRESETS), "The defaults of the next four options")
    widths: tuple[int, ...] = _option(FROM_PRESET, or_preset(counts(1024, 5, 5)), "Channels at 1/2 to 1/32 size")
    blocks: tuple[int, ...] = _option(FROM_PRESET, or_preset(counts(32, 5, 5, low=0)), "Blocks at 1/2 to 1/32 size")
    decoder_width: int = _option(FROM_PRESET, or_preset(count(4, 1024)), "Channels in the decoder")
    output_level: int = _option(FROM_PRESET, or_preset(count(1, 5)), "The scores are at 1/2^n size")
    residual: bool = _option(True, SWITCH, "false merges each shortcut into weights")
    upsampling: str = _option("nearest", choice("nearest", "bilinear"), "How the decoder doubles the size")
    encoder: str = _option(NO_ENCODER, TIMM_NAME, "A timm backbone to use as the encoder")
    pretrained: bool = _option(True, SWITCH, "Train from its published weights")

    @property
    def has_pretrained_encoder(self) -> bool:
        return self.encoder != NO_ENCODER and self.pretrained

    def resolved(self) -> Self:
        preset: dict[str, Any] = dict(zip(_LADDER_KEYS, LADDER_PRESETS[self.preset], strict=True))
        if self.encoder != NO_ENCODER:
            for key in ("widths", "blocks"):
                if getattr(self, key) != FROM_PRESET:
                    raise InputError(f"the encoder {self.encoder} has its own {key}; leave out one of the two options")
                del preset[key]
            if not self.residual:
                raise InputError(f"the encoder {self.encoder} has its own blocks; leave out residual or encoder")
        return replace(self, **{key: value for key, value in preset.items() if getattr(self, key) == FROM_PRESET})


@dataclass(frozen=True, kw_only=True)
class MMANetOptions(DesignOptions):
    summary = "Made for the MMA: deep, at most 64 channels wide, with parallel paths"

    size: Size = _option(DEFAULT_SIZE, SIZE, "The input size that 'auto' chooses for")  # noqa: RUF009
    level1_channels: int = _option(16, _WIDTH, "Width at 1/2 size")
    level2_channels: int = _option(32, _WIDTH, "Width at 1/4 size")
    level3_channels: int = _option(64, count(4, 256, even=True), "Width at 1/8 size")
    level4_channels: int = _option(64, _WIDTH, "Width at 1/16 size")
    head_channels: int = _option(64, _WIDTH, "Width before the classifier")
    level2_modules: int = _option(3, _DEPTH, "Modules at 1/4 size")
    level3_modules: int = _option(14, _DEPTH, "Modules at 1/8 size")
    level4_modules: int = _option(34, _DEPTH, "Modules at 1/16 size")
    level3_dilations: tuple[int, ...] = _option((4,), counts(32, 1, 8), "Level 3's modules take these in turn")
    level4_dilations: tuple[int, ...] = _option((1, 2, 4), counts(32, 1, 8), "A level 4 module has a branch of each")
    entry1_conv: str = _option("auto", _CONV_FORM, "First layer; dsc is depthwise separable")
    entry2_conv: str = _option("auto", _CONV_FORM, "Second layer; auto asks choose-conv")
    level2_conv: str = _option("auto", _CONV_FORM, "Layers that read level 2 (1/4 size)")
    level3_conv: str = _option("auto", _CONV_FORM, "Layers that read level 3 (1/8 size)")
    level4_conv: str = _option("auto", _CONV_FORM, "Layers that read level 4 (1/16 size)")
    l2_path: bool = _option(True, SWITCH, "Level 2 feeds the decoder")
    l3_path: bool = _option(True, SWITCH, "Level 3 feeds the decoder")
    l3_long_path: bool = _option(True, SWITCH, "A skip around level 3's modules")
    l4_long_path: bool = _option(True, SWITCH, "A skip around level 4's modules")
    l3_aspp: bool = _option(True, SWITCH, "Pyramid of dilations (ASPP) at level 3")
    l4_aspp: bool = _option(True, SWITCH, "Pyramid of dilations (ASPP) at level 4")
    extended_path: bool = _option(True, SWITCH, "The 5x5 and 7x7 path in level 4's ASPP")
    l3_serial: bool = _option(False, SWITCH, "Level 3's branches in series, undilated")
    l4_serial: bool = _option(False, SWITCH, "Level 4's branches in series, undilated")

    def resolved(self) -> Self:
        # The 3x3 layer that decides each form: the level it reads, its channels in and out, and its stride.
        layers = {
            "entry1_conv": (0, 3, self.level1_channels, 2),
            "entry2_conv": (1, self.level1_channels, self.level2_channels - INJECTED_CHANNELS, 2),
            "level2_conv": (2, self.level2_channels, self.level2_channels, 1),
            "level3_conv": (3, self.level3_channels, self.level3_channels, 1),
            "level4_conv": (4, self.level4_channels, self.level4_channels, 1),
        }
        forms: dict[str, Any] = {
            name: self._chosen_form(*layer) for name, layer in layers.items() if getattr(self, name) == "auto"
        }
        return replace(self, **forms)

    def _chosen_form(self, level: int, channels: int, out_channels: int, stride: int) -> str:
        from mma_sim.cost_models.conv_forms import choose_conv_form

        size = Size(*(-(-length // 2**level) for length in self.size))
        return choose_conv_form(size, channels, out_channels, stride).decision
