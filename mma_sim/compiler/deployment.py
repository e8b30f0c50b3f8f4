"""How a network is to be run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeAlias, TypedDict, Unpack

from mma_sim import stored
from mma_sim.compiler.releases import NEWEST_RELEASE, RELEASES, Release, release_name
from mma_sim.errors import InputError, option_name, refuse_settings, unknown_name
from mma_sim.files import PathLike
from mma_sim.parsing import as_names, given_keywords, number_within, positive_count
from mma_sim.targets import DEFAULT_TARGET, Target, load_target

TargetLike: TypeAlias = "PathLike | Target | Deployment"  # a str is a SoC's name or a target file

TIMINGS = ("board", "simulator")


@dataclass(frozen=True)
class Deployment:
    """The chip and the compile options. A layer is named by any node or output tensor that is fused into it."""

    target: Target = field(default_factory=lambda: load_target(DEFAULT_TARGET))
    bits: int = 8
    layers_16bit: tuple[str, ...] = ()  # TIDL's output_feature_16bit_names_list
    weights_16bit: tuple[str, ...] = ()  # TIDL's params_16bit_names_list
    arm_times_us: Mapping[str, float] = field(default_factory=dict)  # the user's times for layers on the Arm cores
    tidl: str = NEWEST_RELEASE
    timing: str = "board"  # or "simulator": the time that budgets, frames/s and savings use
    deny: tuple[str, ...] = ()  # TIDL's deny list: operators or nodes, with * for any text
    arm_threads: int | None = None  # None: as many as the SoC has Arm cores
    detection_layer: bool | None = None  # None: wherever a detector's tail is recognised

    def __post_init__(self) -> None:
        if self.bits not in (8, 16):
            raise InputError(f"bits must be 8 or 16, not {self.bits!r}: a board runs no other precision")
        if self.detection_layer not in (None, True, False):
            raise InputError(f"detection_layer must be true or false, not {self.detection_layer!r}")
        if (timing := str(self.timing).lower()) not in TIMINGS:
            raise unknown_name("timing", timing, TIMINGS)
        if not isinstance(self.arm_times_us, Mapping):
            raise InputError(f"arm_times_us must give a time for each layer's name, not {self.arm_times_us!r}")
        checked = {
            "target": load_target(self.target),
            "bits": int(self.bits),
            "arm_times_us": {
                name: number_within(time_us, f"the Arm time of '{name}'") for name, time_us in self.arm_times_us.items()
            },
            "tidl": self.tidl if isinstance(self.tidl, str) and self.tidl in RELEASES else release_name(self.tidl),
            "timing": timing,
            "arm_threads": None if self.arm_threads is None else positive_count(self.arm_threads, "the Arm threads"),
        }
        for key in ("layers_16bit", "weights_16bit", "deny"):
            checked[key] = as_names(getattr(self, key), key)
        for key, value in checked.items():
            object.__setattr__(self, key, value)

    @property
    def release(self) -> Release:
        return RELEASES[self.tidl]

    @property
    def constants(self) -> Mapping[str, float]:
        """The cost model's, for this chip and release."""
        target = self.target
        return {**target.constants, **target.early_constants} if self.release.is_early else target.constants

    @property
    def arm_cores_used(self) -> int:
        """More threads than cores gain nothing."""
        return min(self.arm_threads or self.target.arm_cores, self.target.arm_cores)

    @property
    def changed(self) -> list[str]:
        """The settings, other than the target, that are not at their defaults."""
        default = Deployment(self.target)
        return [each.name for each in fields(self) if getattr(self, each.name) != getattr(default, each.name)]

    def refuse_all_but(self, honoured: Iterable[str], reason: str) -> None:
        """For a function that can honour only the target and the settings in `honoured`."""
        refuse_settings((name for name in self.changed if name not in honoured), reason)


class DeploymentKeywords(TypedDict, total=False):
    """Deployment's fields after `target`, as keywords of an API function. None counts as not given."""

    deployment: Deployment | None  # what the target and the other keywords are changes to
    bits: int | None
    layers_16bit: Iterable[str] | None
    weights_16bit: Iterable[str] | None
    arm_times_us: Mapping[str, float] | None
    tidl: str | None
    timing: str | None
    deny: Iterable[str] | None
    arm_threads: int | None
    detection_layer: bool | None


def _stored_release(value: object, name: str) -> str:
    """TOML reads 11.0 without quotes as a number."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise stored.wrong_value(name, 'a release such as "11.0"', value)
    return str(value)


# The same fields as keys of a stored file.
DEPLOYMENT_READERS: Mapping[str, stored.Reader] = {
    "bits": positive_count,
    "layers_16bit": stored.names,
    "weights_16bit": stored.names,
    "arm_times_us": stored.table_by_layer,
    "tidl": _stored_release,
    "timing": stored.text,
    "deny": stored.names,
    "arm_threads": positive_count,
    "detection_layer": stored.switch,
}


def as_deployment(target: "TargetLike | None" = None, **keywords: Unpack[DeploymentKeywords]) -> Deployment:
    """The Deployment that an API function's arguments describe. A keyword replaces a given Deployment's own setting."""
    changes: dict[str, Any] = given_keywords(keywords, DeploymentKeywords.__annotations__)
    base = changes.pop("deployment", None)
    if not isinstance(base, Deployment | None):
        raise InputError(f"deployment must be a Deployment, not {base!r}; name a SoC with target=")
    if isinstance(target, Deployment):
        if base not in (None, target):
            raise InputError("target and deployment are two different Deployments; give one")
        base = target
    elif target is not None:
        changes["target"] = target
    if base is None:
        return Deployment(**changes)
    return replace(base, **changes) if changes else base


def as_options(settings: Mapping[str, Any]) -> str:
    """Settings of a Deployment, by their fields' names, as they are typed on the command line."""
    words = []
    for name, value in settings.items():
        if name == "detection_layer":
            words.append("--detection-layer" if value else "--no-detection-layer")
        elif name == "arm_times_us":
            words += [f"{option_name(name)} {layer}={time_us}" for layer, time_us in value.items()]
        else:
            words.append(f"{option_name(name)} {','.join(value) if isinstance(value, tuple) else value}")
    return " ".join(words)
