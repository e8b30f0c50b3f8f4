"""What a network has to fit into. `verdicts.check` says whether it does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from mma_sim.errors import InputError
from mma_sim.parsing import number_within, positive_count, share
from mma_sim.targets import BYTES_PER_KB, Target

_MAX_CAMERAS = 10_000
_MAX_LAYERS = 1_000_000
DEFAULT_FPS = 20.0  # the MMANet paper's


def _limit_share(value: object, name: str) -> float:
    return number_within(share(value, name), name)


# Each key of a budget, and how its value is read.
BUDGET_KEYS: Mapping[str, Callable[[object, str], float]] = {
    "cameras": partial(positive_count, most=_MAX_CAMERAS),
    "fps": number_within,
    "max_load": _limit_share,
    "max_ddr_gb_per_s": number_within,
    "max_time_ms": number_within,
    "max_latency_ms": number_within,
    "max_weight_kb": number_within,
    "max_weight_share": _limit_share,
    "max_l3_kb": number_within,
    "min_layers": partial(positive_count, most=_MAX_LAYERS),
}
SOC_KEYS = ("max_load", "max_ddr_gb_per_s")  # these limit all the models together


@dataclass(frozen=True)
class Budget:
    """Limits on a network. Only those that are set apply; `cameras` or `fps` sets a frame-rate budget."""

    cameras: int | None = None  # one, if only `fps` is set
    fps: float | None = None  # of each camera; 20, if only `cameras` is set
    max_load: float | None = None  # the share of a core that the frames may take; all of it, if not set
    max_ddr_gb_per_s: float | None = None  # for the frames; what the SoC can sustain, if not set
    max_time_ms: float | None = None  # of one inference: board time, or simulator time if the deployment says so
    max_latency_ms: float | None = None
    max_weight_kb: float | None = None
    max_weight_share: float | None = None  # of L3
    max_l3_kb: float | None = None  # the feature maps that are live at once
    min_layers: int | None = None  # convolutions and matrix products
    confident: bool | None = None  # pass only if the whole interval of each time fits
    source_files: tuple[Path, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for key, value in self.limits.items():
            object.__setattr__(self, key, BUDGET_KEYS[key](value, key))
        if not isinstance(self.confident, bool | None):
            raise InputError(f"confident must be true or false, not {self.confident!r}")

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, with their values. `confident` is none: it says how to judge them."""
        return {key: value for key in BUDGET_KEYS if (value := getattr(self, key)) is not None}

    @property
    def applied_limits(self) -> dict[str, float]:
        """`limits`, the defaults that a frame rate brings with it, and `confident` if it is set."""
        rate = {"cameras": self.camera_count, "fps": self.camera_fps, "max_load": self.core_share}
        return (rate if self.has_frame_rate else {}) | self.limits | ({"confident": True} if self.confident else {})

    @property
    def is_the_papers(self) -> bool:
        return self.limits == PAPER_BUDGET.limits

    @property
    def has_frame_rate(self) -> bool:
        return self.cameras is not None or self.fps is not None

    @property
    def limits_time(self) -> bool:
        return bool(self.max_time_ms or self.max_latency_ms or self.has_frame_rate)

    @property
    def camera_count(self) -> int:
        return self.cameras or 1

    @property
    def camera_fps(self) -> float:
        return self.fps or DEFAULT_FPS

    @property
    def core_share(self) -> float:
        return self.max_load or 1.0

    def overridden_by(self, other: "Budget") -> "Budget":
        """This budget with every limit that `other` sets in place of its own."""
        confident = self.confident if other.confident is None else other.confident
        source_files = self.source_files + other.source_files
        return replace(self, confident=confident, source_files=source_files, **other.limits)  # type: ignore[arg-type]

    def frame_slot_us(self, target: Target, batch: int = 1) -> float | None:
        """The C7x time of one inference that just keeps up with the cameras, whose frames alternate over the cores."""
        if not self.has_frame_rate:
            return None
        return target.cores * self.core_share * batch * 1e6 / (self.camera_count * self.camera_fps)

    def time_limit_us(self, target: Target, batch: int = 1) -> float | None:
        """The longest C7x time that the frame rate and `max_time_ms` allow a network that has the SoC to itself."""
        return _tightest(self.frame_slot_us(target, batch), self.max_time_ms and self.max_time_ms * 1e3)

    def weight_limit_bytes(self, target: Target) -> float | None:
        return _tightest(
            self.max_weight_kb and self.max_weight_kb * BYTES_PER_KB,
            self.max_weight_share and self.max_weight_share * target.l3_bytes,
        )


def asked_for(budget: Budget | None) -> Budget | None:
    """`budget` if it sets a limit. Otherwise no verdict was asked for."""
    if budget and budget.confident and not budget.limits:
        raise InputError("--confident needs a budget to judge, such as --fps 30 or --max-latency-ms 20")
    return budget if budget and budget.limits else None


def _tightest(*limits: float | None) -> float | None:
    return min((limit for limit in limits if limit is not None), default=None)


# The MMANet paper's Table II. It asks for more than 150 layers.
PAPER_BUDGET = Budget(cameras=6, fps=DEFAULT_FPS, max_load=0.85, max_weight_share=0.6, min_layers=151)
PAPER_BUDGET_TEXT = "6 cameras at 20 frames/s in 85% of the time, weights in 60% of L3, over 150 conv/matmul layers"
