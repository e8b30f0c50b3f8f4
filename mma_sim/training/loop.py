"""The training loop. Every epoch's randomness follows from the seed and its number, so a resumed run repeats it."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import broadcast, broadcast_object_list, reduce, release_memory
from rich.console import Console
from rich.progress import Progress
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mma_sim.designs.options import NO_ENCODER
from mma_sim.errors import InputError
from mma_sim.models import design_name
from mma_sim.training.augmentation import crop_size
from mma_sim.training.batches import Pairs, TrainingBatch, resident_limit_bytes, training_batches
from mma_sim.training.checkpoints import BEST, LAST, Checkpoint, check_storable, load_weights, write_checkpoint
from mma_sim.training.devices import processes
from mma_sim.training.failures import out_of_memory_worded
from mma_sim.training.losses import SegmentationLoss
from mma_sim.training.metrics import accuracy_from, confusion_matrix
from mma_sim.training.networks import WithHead, build_network, check_network
from mma_sim.training.plans import RunPlan
from mma_sim.training.recipes import Acceleration
from mma_sim.training.runs import (
    Epoch,
    TrainingResult,
    best_epoch,
    check_same_settings,
    claimed_folder,
    write_history,
    write_recipe,
)
from mma_sim.training.starts import load_pretrained, normalization_for
from mma_sim.training.steps import TrainingStep, build_optimizer, record_cuda_graph, restore_optimizer
from mma_sim.transforms.pytorch import ModuleRecord

SAVE_INTERVAL_S = 30

OnSave = Callable[[Sequence[Epoch]], None]


def run_plan(
    plan: RunPlan,
    folder: Path,
    *,
    resume: bool,
    acceleration: Acceleration,
    progress: bool,
    on_save: OnSave | None = None,
) -> TrainingResult:
    is_main = processes().is_main_process
    with out_of_memory_worded("--batch-size, the size to train at or the recipe's crop"):
        run = _TrainingRun(plan, folder, is_resumed=resume and (folder / LAST).exists())
        with claimed_folder(folder, resume) if is_main else nullcontext() as found:
            # Only the first process needs to see the folder.
            if checkpoint := broadcast_object_list([found])[0]:
                run.restore(checkpoint)
            elif is_main:
                run.save()
            if is_main:  # a kill may have come between last.pt and these
                write_history(folder, run.history)
                write_recipe(folder, plan.recipe)
            if len(run.history) < plan.recipe.epochs:
                with _progress_bar(run, progress and is_main) as bar:
                    run.train(acceleration, bar, on_save)
    return TrainingResult(folder, tuple(run.history))


def check_plan(plan: RunPlan) -> None:
    """Refuse what `run_plan` would refuse of the network. Nothing is downloaded or written."""
    _TrainingRun(plan, Path(), is_resumed=True)


class _TrainingRun:
    """The state that changes as a plan is carried out."""

    def __init__(self, plan: RunPlan, folder: Path, *, is_resumed: bool) -> None:
        self.plan, self.folder, self.group = plan, folder, processes()
        if plan.recipe.batch_size % self.group.num_processes:
            raise InputError(
                f"the batch size, {plan.recipe.batch_size}, is shared among {self.group.num_processes} processes, "
                "so it must be a multiple of that"
            )
        self.class_names = plan.data.data_set.class_names
        self.crop = crop_size(plan.recipe, plan.data.size)
        _seed_generators(plan.seed)
        records = plan.start.checkpoint.records if plan.start else []
        module = build_network(plan.model, plan.options, "resize", records)
        if plan.start:
            plan.start.load_into(module.network, plan.data.data_set)
        elif not is_resumed:
            load_pretrained(module.network)
        self.normalization = plan.start.checkpoint.normalization if plan.start else normalization_for(module.network)
        if plan.adaptation:
            module.network, record = plan.adaptation.apply(module.network)
            records = [*records, record] if record else records
        self._set_module(module, records)
        self.history: list[Epoch] = []

    def _set_module(self, module: WithHead, records: list[ModuleRecord]) -> None:
        plan = self.plan
        for size in {plan.data.size, self.crop}:
            check_network(module, size, len(self.class_names))
        check_storable(module.network)
        if self.group.num_processes > 1 and self.group.device.type == "cuda":
            module.network = nn.SyncBatchNorm.convert_sync_batchnorm(module.network)
        _move_to_device(module, plan.model, self.group.device)
        self.module, self.records, self.optimizer = module, records, build_optimizer(module, plan.recipe)

    def restore(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.run:
            raise InputError(f"{self.folder / LAST} holds weights only, so the run cannot be resumed from it")
        check_same_settings(checkpoint.run["settings"], self.plan.settings(), f"the run in {self.folder}")
        if checkpoint.records != self.records:  # the release that began the run may have chosen other changes
            module = build_network(self.plan.model, self.plan.options, "resize", checkpoint.records)
            self._set_module(module, checkpoint.records)
        load_weights(self.module.network, checkpoint.weights, self.folder / LAST)
        restore_optimizer(self.optimizer, checkpoint.run["optimizer"])
        self.history = [Epoch(**epoch) for epoch in checkpoint.run["history"]]

    def save(self, *, is_best: bool = False) -> None:
        """last.pt comes after best.pt: a kill in between repeats the epochs that made both."""
        plan, weights = self.plan, dict(self.module.network.state_dict())
        checkpoint = Checkpoint(
            plan.model,
            plan.options,
            self.records,
            plan.data.size,
            self.class_names,
            len(self.history),
            weights,
            {},
            self.normalization,
            plan.data.train.image_checksums,
        )
        if is_best:
            write_checkpoint(self.folder / BEST, checkpoint)
        history = [asdict(epoch) for epoch in self.history]
        state = {"settings": plan.settings(), "optimizer": self.optimizer.state_dict(), "history": history}
        write_checkpoint(self.folder / LAST, replace(checkpoint, run=state))
        write_history(self.folder, self.history)

    def train(self, acceleration: Acceleration, bar: Progress, on_save: OnSave | None) -> None:
        plan, group, first_epoch = self.plan, self.group, len(self.history) + 1
        _forget_earlier_runs(acceleration, group.device)
        training, validation = self._pairs()
        step = self._step(acceleration)
        batches = training_batches(
            training, plan.recipe, plan.seed, first_epoch, group.process_index, group.num_processes
        )
        saved_at = time.monotonic()
        started_at = saved_at - (self.history[-1].wall_s if self.history else 0)
        for number in range(first_epoch, plan.recipe.epochs + 1):
            bar.update(bar.task_ids[0], description=f"epoch {number} of {plan.recipe.epochs}")
            loss, learning_rate, images_per_s = self._epoch(number, step, batches, bar)
            miou = self._miou(validation) if plan.recipe.validates_after(number) else None
            self.history.append(Epoch(number, loss, learning_rate, images_per_s, time.monotonic() - started_at, miou))
            if group.is_main_process and (miou is not None or time.monotonic() - saved_at > SAVE_INTERVAL_S):
                self.save(is_best=miou is not None and best_epoch(self.history).epoch == number)
                saved_at = time.monotonic()
                if on_save:
                    bar.stop()  # or what the callback prints would land on the bar's line
                    on_save(self.history)
                    bar.start()

    def _pairs(self) -> tuple[Pairs, Pairs]:
        data, group = self.plan.data, self.group
        training = Pairs(data.data_set.split("train"), data.size, resize_masks=True)
        share = data.data_set.split("val")[group.process_index :: group.num_processes]
        validation = Pairs(share, data.size, resize_masks=False)
        if data.resident_bytes <= resident_limit_bytes(group.device):
            training.hold_on(group.device)
            validation.hold_on(group.device)
        return training, validation

    def _step(self, acceleration: Acceleration) -> TrainingStep:
        plan, device, count = self.plan, self.group.device, self.group.num_processes
        module: nn.Module = self.module.train()
        is_built_in = design_name(plan.model) is not None
        if count > 1:
            is_foreign = not is_built_in or plan.options.get("encoder", NO_ENCODER) != NO_ENCODER
            module = DistributedDataParallel(module, find_unused_parameters=is_foreign)
        if plan.teacher:
            _move_to_device(plan.teacher.trained.module, plan.teacher.trained.model, device)
        torch.backends.cudnn.benchmark = True
        criterion = SegmentationLoss(plan.recipe, plan.data.train.class_pixels, count).to(device)
        all_built_in = is_built_in and (not plan.teacher or design_name(plan.teacher.trained.model) is not None)
        replays = device.type == "cuda" and count == 1 and acceleration.replays(is_built_in=all_built_in)
        recorder = record_cuda_graph if replays else None
        return TrainingStep(
            module,
            criterion,
            self.optimizer,
            plan.recipe.batch_size // count,
            plan.data.size,
            acceleration,
            recorder,
            normalization=self.normalization,
            teacher=plan.teacher,
        )

    def _epoch(
        self, number: int, step: TrainingStep, batches: Iterator[TrainingBatch], bar: Progress
    ) -> tuple[float, float, float]:
        """The mean loss, the last learning rate and the images a second."""
        recipe, steps, started_at = self.plan.recipe, self.plan.steps_per_epoch, time.monotonic()
        _seed_generators(f"{self.plan.seed} {number} {self.group.process_index}")
        self.module.train()
        total = torch.zeros((), device=self.group.device)
        for index, batch in enumerate(islice(batches, steps), start=(number - 1) * steps):
            learning_rate = recipe.learning_rate_at(index, recipe.epochs * steps)
            total += step(batch, learning_rate)
            bar.advance(bar.task_ids[0])
        loss = float(reduce(total, "sum")) / (steps * self.group.num_processes)
        if not math.isfinite(loss):
            raise InputError(f"the loss became {loss} in epoch {number}; lower the recipe's learning_rate")
        return loss, learning_rate, steps * recipe.batch_size / (time.monotonic() - started_at)

    def _miou(self, validation: Pairs) -> float:
        broadcast(list(self.module.buffers()))  # every process scores the statistics that will be saved
        confusion = confusion_matrix(
            self.module.eval(), self.normalization, validation, len(self.class_names), self.group.device
        )
        return accuracy_from(reduce(confusion, "sum"), self.class_names).miou


def _move_to_device(module: nn.Module, model: str, device: torch.device) -> None:
    module.to(device)
    if design_name(model):  # a user's module may hold weights or views that this layout does not suit
        module.to(memory_format=torch.channels_last)


def _seed_generators(key: int | str) -> None:
    """A user's module may draw from any of these."""
    random.seed(key)
    torch.manual_seed(random.getrandbits(63))
    np.random.seed(random.getrandbits(32))


def _forget_earlier_runs(acceleration: Acceleration, device: torch.device) -> None:
    """A search trains many networks in one process."""
    if acceleration.compile:
        torch.compiler.reset()  # or the ninth would pass the limit on recompiling, and run uncompiled
    if device.type == "cuda":
        release_memory()  # or an old CUDA graph would count as used memory, and might be freed during a capture


def _progress_bar(run: _TrainingRun, shown: bool) -> Progress:
    """A bar of steps, on standard error if that is a terminal."""
    console, steps = Console(stderr=True), run.plan.steps_per_epoch
    bar = Progress(console=console, transient=True, disable=not (shown and console.is_terminal))
    bar.add_task("", total=run.plan.recipe.epochs * steps, completed=len(run.history) * steps)
    return bar
