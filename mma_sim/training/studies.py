"""A search's trials in an Optuna database, which workers share and a later run continues."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL, event
from sqlalchemy.exc import SQLAlchemyError

from mma_sim import stored
from mma_sim.analysis.search.candidates import Candidate
from mma_sim.analysis.search.spaces import SearchSpace
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.training.early_stopping import LearningCurve, merits_of
from mma_sim.training.objectives import i_auto, i_i, pareto_front
from mma_sim.training.runs import check_same_settings

DATABASE = "study.db"
DEFAULT_STUDY = "mmasim"
DIRECTIONS = {"pareto": [StudyDirection.MAXIMIZE, StudyDirection.MINIMIZE], "i-auto": [StudyDirection.MAXIMIZE]}
HEARTBEAT_INTERVAL_S = 3
GRACE_PERIOD_S = 20  # with no heartbeat for this long, a trial has lost its worker

_MAX_RETRIES = 3
_HEADER = "mmasim"  # the study's attribute that holds the format version and the settings
_RETIMED = "mmasim retimed"  # by trial number, candidates that replace those in finished trials, which cannot change
_HAS_HEARTBEATS = "mmasim heartbeats"  # absent until a release with heartbeats has opened the study
# Versions 2 and 3 changed the trials and not the header. `retime` and `open_study` bring older trials up to date.
_FORMAT = stored.FileFormat(
    stored.StoredTable({"settings": stored.table}, required=["settings"]), [stored.unchanged] * 2
)


@dataclass(frozen=True)
class RankedTrial:
    number: int
    candidate: Candidate
    miou: float
    i_auto: float
    i_i: float | None  # None if no trial is above the lowest tolerable mIoU
    on_front: bool
    checkpoint: str  # below the --out folder of the worker that trained it

    def to_row(self) -> dict[str, Any]:
        metrics = {key: getattr(self, key) for key in ("miou", "i_auto", "i_i", "on_front", "checkpoint")}
        return {"trial": self.number, **self.candidate.to_row(), "fits": self.candidate.fits, **metrics}


@dataclass(frozen=True)
class SearchResult:
    objective: str
    trials: tuple[RankedTrial, ...]  # best first
    dropped: int  # over budget, and never trained
    failures: tuple[str, ...]
    unfinished: int  # with another worker, or interrupted
    stopped_early: int = 0  # trained in part, and not ranked
    retimed: int = field(default=0, compare=False)  # earlier trials whose times this search brought up to date

    def to_rows(self) -> list[dict[str, Any]]:
        return [trial.to_row() for trial in self.trials]


def read_study(study: PathLike, name: str = DEFAULT_STUDY, min_miou: float | None = None) -> SearchResult:
    """The ranked trials of a search's folder, or of the study `name` at a database URL."""
    is_url = "://" in str(study)
    if not is_url and not Path(study, DATABASE).is_file():
        raise InputError(f"{study} holds no {DATABASE}")
    with database_errors():
        try:
            opened = optuna.load_study(study_name=name, storage=str(study) if is_url else default_storage(Path(study)))
        except KeyError:
            raise InputError(f"the database holds no study named '{name}'") from None
        return ranked(opened, min_miou)


def default_storage(folder: Path) -> str:
    return URL.create("sqlite", database=str(folder.resolve() / DATABASE)).render_as_string()


def open_study(url: str, name: str, settings: Mapping[str, Any]) -> optuna.Study:
    """Open or create the study of this name. One that has trained nothing is replaced if the settings differ."""
    storage = _storage_with_heartbeats(url)

    def opened() -> optuna.Study:
        directions = DIRECTIONS[settings["objective"]]
        study = optuna.create_study(storage=storage, study_name=name, directions=directions, load_if_exists=True)
        if not study.user_attrs and not study.trials:
            study.set_user_attr(_HEADER, {**_FORMAT.header, "settings": dict(settings)})
        return study

    study = opened()
    if _settings(study) != settings and all(map(_trained_nothing, study.trials)):
        optuna.delete_study(study_name=name, storage=storage)
        study = opened()
    check_same_settings({"teacher": None, **_settings(study)}, settings, f"the study '{name}'")
    if _HAS_HEARTBEATS not in study.user_attrs:
        # Optuna never finds a trial stale that has had no heartbeat at all.
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(trial.number, state=TrialState.FAIL)
            study.enqueue_trial(trial.params, trial.user_attrs)
        study.set_user_attr(_HAS_HEARTBEATS, True)
    return study


def _storage_with_heartbeats(url: str) -> optuna.storages.RDBStorage:
    storage = optuna.storages.RDBStorage(
        url,
        heartbeat_interval=HEARTBEAT_INTERVAL_S,
        grace_period=GRACE_PERIOD_S,
        heartbeat_stale_trial_callback=optuna.storages.RetryHeartbeatStaleTrialCallback(_MAX_RETRIES),
    )
    if storage.engine.name == "sqlite":  # it ignores optuna's row locks, and would hand two workers one waiting trial
        event.listen(storage.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    return storage


def _trained_nothing(trial: FrozenTrial) -> bool:
    is_the_first_waiting = trial.state is TrialState.WAITING and trial.number == 0
    return was_over_budget(trial) or trial.state is TrialState.FAIL or is_the_first_waiting


def was_over_budget(trial: FrozenTrial) -> bool:
    return trial.state is TrialState.PRUNED and "stopped_after_epoch" not in trial.user_attrs


def objective_of(study: optuna.Study) -> str:
    return _settings(study)["objective"]


def learning_curves(study: optuna.Study) -> list[LearningCurve]:
    """Of the finished trials. Those from before format version 3 are empty."""
    trials = study.get_trials(deepcopy=False)
    return [
        LearningCurve(candidate, dict(trials[number].user_attrs.get("mious", ())))
        for number, candidate in _trained_candidates(study).items()
    ]


def identity_of(study: optuna.Study) -> tuple[str, dict[str, Any]]:
    """What tells a study from any other, and never changes."""
    return study.study_name, {_HEADER: study.user_attrs[_HEADER]}


def retime(study: optuna.Study, space: SearchSpace) -> int:
    """Time and judge each trained candidate again, and return how many changed.

    An earlier release of mmasim, or an earlier calibration, gave times that new trials must not be ranked against.
    """
    before = _trained_candidates(study)
    fresh = {number: space.candidate(candidate.options) for number, candidate in before.items()}
    changed = {str(number): asdict(each) for number, each in fresh.items() if each != before[number]}
    if changed:
        study.set_user_attr(_RETIMED, study.user_attrs.get(_RETIMED, {}) | changed)
    return len(changed)


@contextmanager
def database_errors() -> Iterator[None]:
    """Turn database errors into an InputError without the URL, which may hold a password. Optuna's log stays quiet."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", ".*([Hh]eartbeat|stale)", optuna.exceptions.ExperimentalWarning)
    try:
        yield
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError, ImportError) as error:
        cause = getattr(error, "orig", None) or error.__cause__ or error
        reason = (
            "it is not a URL such as postgresql://HOST/NAME" if "parse" in str(error) else str(cause).splitlines()[0]
        )
        raise InputError(f"cannot use the study's database: {reason}") from None
    finally:
        optuna.logging.set_verbosity(verbosity)


def ranked(study: optuna.Study, min_miou: float | None) -> SearchResult:
    """By I_auto, or with the Pareto front first and then by I_i. `min_miou` defaults to the lowest among the trials.

    A candidate that is over budget since it was timed again comes last, and is not on the front.
    """
    objective, trials = objective_of(study), study.trials
    trained = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    candidates = _trained_candidates(study)
    merits = [merits_of(candidates[trial.number], trial.user_attrs["miou"]) for trial in trained]
    mious = [each.miou for each in merits]
    floor = min(mious, default=0) if min_miou is None else min_miou
    indexes = i_i(merits, floor) if max(mious, default=0) > max(floor, 0) else [None] * len(merits)
    fitting = [row for row, trial in enumerate(trained) if candidates[trial.number].fits]
    front = {
        fitting[index] for index in pareto_front([(merits[row].miou, -merits[row].frames_per_s) for row in fitting])
    }
    rows = [
        RankedTrial(
            trial.number,
            candidates[trial.number],
            each.miou,
            i_auto(each),
            index,
            row in front,
            trial.user_attrs["checkpoint"],
        )
        for row, (trial, each, index) in enumerate(zip(trained, merits, indexes, strict=True))
    ]
    if objective == "i-auto":
        rows.sort(key=lambda row: -row.i_auto)
    else:
        rows.sort(key=lambda row: (not row.on_front, -(row.miou if row.i_i is None else row.i_i)))
    rows.sort(key=lambda row: not row.candidate.fits)
    dropped = sum(map(was_over_budget, trials))
    stopped_early = sum("stopped_after_epoch" in trial.user_attrs for trial in trials)
    failures = tuple(
        f"trial {trial.number}: {trial.user_attrs['error']}" for trial in trials if "error" in trial.user_attrs
    )
    unfinished = sum(not trial.state.is_finished() and "checkpoint" in trial.user_attrs for trial in trials)
    return SearchResult(objective, tuple(rows), dropped, failures, unfinished, stopped_early)


def _trained_candidates(study: optuna.Study) -> dict[int, Candidate]:
    """By trial number, with their latest times."""
    retimed = study.user_attrs.get(_RETIMED, {})
    return {
        trial.number: Candidate(**retimed.get(str(trial.number), trial.user_attrs["candidate"]))
        for trial in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    }


def _settings(study: optuna.Study) -> dict[str, Any]:
    header: Any = study.user_attrs.get(_HEADER)
    if not _FORMAT.recognises(header):
        raise InputError(f"the study '{study.study_name}' was not made by mmasim search; choose another --study")
    return _FORMAT.read(header, f"the study '{study.study_name}'")["settings"]
