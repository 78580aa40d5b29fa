"""The training loop: it resumes from its folder, and leaves weights and a card there."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from filelock import FileLock, Timeout
from safetensors.torch import save_file
from torch.utils.data import DataLoader

from robustgate.errors import RobustgateError, counted, gist, is_out_of_memory, listing
from robustgate.models.bundle import CARD, WEIGHTS, write_torch_card
from robustgate.models.checkpoints import untrained_checkpoint
from robustgate.models.declarations import SAVED_CONFIG
from robustgate.models.devices import usable_cores
from robustgate.models.isolation.imports import project_imports
from robustgate.progress import show_progress
from robustgate.spec import zoo
from robustgate.spec.models import Checkpoint
from robustgate.spec.recipes import Epoch, Training
from robustgate.storage.files import replacing, sha256_of
from robustgate.training.batches import Batches, LabelledBatch
from robustgate.training.distributed import ProcessGroup
from robustgate.training.factory_code import load_code
from robustgate.training.folder import LOCK, RECORD, STATE, make_room, read_record
from robustgate.training.jobs import Job
from robustgate.training.trainer import Trainer

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 120


def fit(
    job: Job,
    folder: Path,
    group: ProcessGroup,
    workers: int | None = None,
    report: Callable[[Training], None] = lambda record: None,
) -> Training:
    """`report` gets the record at the start, after each epoch, and once it is finished."""
    checkpoint = untrained_checkpoint(job.model)
    batches = Batches(job, checkpoint, group.part(job.recipe))
    with ExitStack() as stack:
        if group.is_main:
            stack.enter_context(_claim(folder))
        fresh = job.start.model_copy(update={"started": _now()})
        start = record = group.from_main(lambda: job.progress_in(folder) or fresh)
        if not group.from_main(lambda: is_finished(start, folder)):
            _, code = load_code(job.model)  # now, since it may be edited while the run lasts
            group.from_main(lambda: make_room(folder, model_files(checkpoint, code)))
            with _explained(folder), project_imports(checkpoint, job.model.root):
                trainer = Trainer(job, checkpoint, group, len(batches))
                for record in _epochs(job, start, trainer, batches, folder, group, workers):
                    if group.is_main:
                        report(record)
            if group.is_main:
                record = _finish(record, checkpoint, code, trainer, folder)
        if group.is_main:
            report(record)
    return record


def model_files(checkpoint: Checkpoint, code: Mapping[str, bytes]) -> list[str]:
    """What a training leaves in its folder, beside the record."""
    return [WEIGHTS, CARD, *code, *([SAVED_CONFIG] if checkpoint.config is not None else [])]


def is_finished(record: Training | None, folder: Path) -> bool:
    if record is None or record.weights_sha256 is None:
        return False
    present = (folder / WEIGHTS).is_file() and (folder / CARD).is_file()
    hashes = {WEIGHTS: record.weights_sha256, CARD: record.card_sha256}
    if not present or any(own and sha256_of(folder / name) != own for name, own in hashes.items()):
        raise RobustgateError(
            f"The trained model in {folder} is missing or has changed. Restore it, or delete the "
            "folder to train again."
        )
    return True


def _epochs(
    job: Job,
    start: Training,
    trainer: Trainer,
    batches: Batches,
    folder: Path,
    group: ProcessGroup,
    workers: int | None,
) -> Iterator[Training]:
    done, totals, record = (
        0,
        torch.zeros(2, device=group.device),
        start.model_copy(update={"epochs": ()}),
    )
    saved = group.from_main(lambda: _load(folder / STATE, start.key))
    if saved:
        trainer.restore(saved["learner"])
        done, record = saved["done"], Training.model_validate_json(saved["record"])
        totals += saved["totals"].to(group.device)
    if group.is_main:
        record.write(folder / RECORD)
        origin = f"step {done:,}" if done else "its weights" if job.pretrained else "scratch"
        photos = counted(record.images, "photo")
        logger.info("Training %s on %s, from %s", job.model.origin, photos, origin)
    yield record

    last_saved = time.monotonic()
    showing = show_progress("Training", len(batches) - done) if group.is_main else nullcontext(int)
    with showing as advance:
        for step, batch in enumerate(_load_batches(batches, done, group, workers), done):
            totals += trainer.step(step, batch)
            advance(1)
            ends_epoch = (step + 1) % batches.per_epoch == 0
            if ends_epoch:
                record = _with_epoch(record, *(group.mean(totals) / batches.per_epoch).tolist())
                totals.zero_()
            if group.is_main and (
                ends_epoch or time.monotonic() - last_saved > _SECONDS_BETWEEN_SAVES
            ):
                state = {"done": step + 1, "totals": totals, "record": record.model_dump_json()}
                with replacing(folder / STATE) as partial:
                    torch.save(state | {"learner": trainer.state()}, partial)
                record.write(folder / RECORD)
                last_saved = time.monotonic()
            if ends_epoch:
                yield record


def _load_batches(
    batches: Batches, done: int, group: ProcessGroup, workers: int | None
) -> Iterator[LabelledBatch]:
    if workers is None:  # on a CPU, the network needs most of the cores
        workers = min(usable_cores() // (4 if group.device == "cpu" else 1) // group.size, 16)
    steps, pinned = range(done, len(batches)), group.device == "cuda"
    for batch in DataLoader(batches, None, sampler=steps, num_workers=workers, pin_memory=pinned):
        if isinstance(batch, RobustgateError):
            raise batch
        yield batch


def _with_epoch(record: Training, loss: float, top1: float) -> Training:
    if not math.isfinite(loss):
        raise FloatingPointError(f"the loss became {loss} in epoch {len(record.epochs) + 1}")
    accuracy = None if record.recipe.mixes else top1
    epoch = Epoch(loss=loss, top1=accuracy, finished=_now())
    return record.model_copy(update={"epochs": (*record.epochs, epoch)})


def _finish(
    record: Training,
    checkpoint: Checkpoint,
    code: Mapping[str, bytes],
    trainer: Trainer,
    folder: Path,
) -> Training:
    """The record goes last, so that it never calls a half-written model finished."""
    with replacing(folder / WEIGHTS) as partial:
        save_file(trainer.weights(), partial)
    told = {
        "family": zoo.about(checkpoint).family,
        "training": listing(record.recipe.techniques, limit=12) or None,
    }
    about = trainer.about.model_copy(update=told)
    described = checkpoint.model_copy(update={"about": about})
    write_torch_card(described, folder, WEIGHTS, code, format_version=1, name=checkpoint.name)
    hashes = {"weights_sha256": sha256_of(folder / WEIGHTS)}
    if record.recipe.supernet:
        hashes["card_sha256"] = sha256_of(folder / CARD)
    record = record.model_copy(update=hashes)
    record.write(folder / RECORD)
    (folder / STATE).unlink(missing_ok=True)
    return record


def _now() -> int:
    return time.time_ns() // 10**6


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (FloatingPointError, MemoryError, RuntimeError) as error:
        diverged = isinstance(error, FloatingPointError)
        if not (diverged or is_out_of_memory(error)):
            raise
        remedy = f"Lower {'learning_rate' if diverged else 'batch_size'} in the recipe"
        raise RobustgateError(
            f"Training into {folder} failed: {gist(error)}. {remedy}"
            f"{', and delete that folder' * (folder / STATE).exists()}."
        ) from error


def _load(path: Path, key: str) -> Any:
    """The saved state, if there is one. `key` is the training's."""
    if not path.exists():
        return None
    try:
        with ZipFile(path) as archive:  # torch writes checksums, but does not check them
            if archive.testzip():
                raise BadZipFile("its checksums do not match")
        saved = torch.load(path, "cpu", weights_only=True)
        saved_key = Training.model_validate_json(saved["record"]).key
    except Exception as error:  # damaged bytes can raise nearly anything
        if is_out_of_memory(error):
            raise
        raise RobustgateError(
            f"{path} is damaged ({gist(error)}). Delete it to train from the start."
        ) from None
    if saved_key != key:
        raise RobustgateError(f"{path} is another training's. Delete it to train from the start.")
    return saved


@contextmanager
def _claim(folder: Path) -> Iterator[None]:
    read_record(folder)  # so that no lock is left in a folder of the user's
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise RobustgateError(
            f"Another run is training into {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()
