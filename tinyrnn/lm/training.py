"""Training by truncated BPTT. `learn` is one step; the rest validates, logs and saves."""

from __future__ import annotations

import contextlib
import math
import os
import textwrap
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from tinyrnn import Tensor, manual_seed, optim
from tinyrnn.files import FilePath, ReplaceError, check_writable
from tinyrnn.lm.checkpoints import Run, load, load_run, preserve_rng_state, save_run
from tinyrnn.lm.corpus import Corpus, make_corpus
from tinyrnn.lm.evaluation import compute_mean_loss
from tinyrnn.lm.finetuning import inherit_settings, inherit_weights
from tinyrnn.lm.interrupts import defer_signals
from tinyrnn.lm.lines import IGNORE_INDEX, frame_lines
from tinyrnn.lm.locking import lock_output
from tinyrnn.lm.memory import InsufficientMemoryError, check_memory
from tinyrnn.lm.model import LanguageModel, Validation, map_state
from tinyrnn.lm.progress import Progress, describe_backend
from tinyrnn.lm.sampling import sample
from tinyrnn.lm.settings import Settings
from tinyrnn.lm.text import (
    DEFAULT_ENCODING,
    Files,
    check_not_input,
    expand_paths,
    load_python_docs,
    load_text,
)
from tinyrnn.lm.vocabulary import VOCABULARIES, format_tokens
from tinyrnn.nn.functional import cross_entropy
from tinyrnn.nn.utils import clip_grad_norm_

MAX_GRAD_NORM = 5.0
DIVERGENCE_LOSS = 100.0  # nats. A uniform distribution over all of Unicode has a loss of 14.
LOSS_READ_INTERVAL = 10  # steps; reading the loss synchronizes with the GPU
SAVE_INTERVAL = 45.0  # seconds; the checkpoint stays under a minute old, even with slow steps


def learn(run: Run, inputs: Tensor, targets: Tensor) -> Tensor:
    """Run one optimization step on one window [T, B], and return the loss."""
    logits, state = run.model(inputs, run.state)
    logits, targets = logits.reshape(-1, logits.shape[-1]), targets.reshape(-1)
    loss = cross_entropy(logits, targets, ignore_index=IGNORE_INDEX)
    run.optimizer.zero_grad()
    loss.backward()
    clip_grad_norm_(run.optimizer.params, MAX_GRAD_NORM)
    run.optimizer.step()
    run.state = map_state(Tensor.detach, state)  # keep the values, truncate the gradient
    return loss.detach()


def train(
    files: Files = (),
    out: FilePath | None = None,
    *,
    text: str | None = None,
    encoding: str = DEFAULT_ENCODING,
    init_from: FilePath | LanguageModel | None = None,
    resume: bool = False,
    overwrite: bool = False,
    backend: str = "auto",
    progress: bool = True,
    **settings: Any,
) -> LanguageModel:
    """Train on files and directories, on the string `text`, or else on Python's documentation.

    Returns the model with the best validation loss, and saves checkpoints to the file `out`.
    `settings` are the fields of `Settings`; with `resume`, omitted ones keep their saved values.
    `init_from` is a trained model to start from, in place of random weights.
    """
    paths = expand_paths(files)
    Settings(**settings)  # validate them before any other work
    try:
        with (
            _reserve_output(out, paths, resume, overwrite),
            preserve_rng_state(),
            contextlib.closing(Progress(progress)) as reporter,
        ):
            if text is None and not paths:
                text = load_python_docs()
            text = load_text(paths, text, encoding, reporter.log_message)
            if resume and out:
                run, corpus = _resume_run(text, out, settings, backend)
            else:
                base_model = None if init_from is None else load(init_from, "numpy")
                run, corpus = _start_run(text, base_model, settings, backend)
            del text  # the ids are all that is needed, and are smaller
            run.model.to(backend)
            Trainer(run, corpus, out, reporter).train_to_completion()
    except InsufficientMemoryError:
        raise
    except MemoryError as error:
        raise MemoryError(
            "out of memory: lower --hidden, --layers or --embedding for a smaller model, or "
            "--batch-size or --seq-length for a smaller step"
        ) from error
    if run.best is not None:
        run.model.load_state_dict(run.best)
    run.model.zero_grad()
    return run.model.eval()


def _start_run(
    text: str, base_model: LanguageModel | None, overrides: dict[str, Any], backend: str
) -> tuple[Run, Corpus]:
    settings = (
        Settings.for_new_run(overrides)
        if base_model is None
        else inherit_settings(base_model.settings, overrides)
    )
    if settings.lines and (text := frame_lines(text)) == "\n":
        raise ValueError("every line of the text is blank")
    if not text:
        raise ValueError("the text is empty")
    if base_model is None:
        vocabulary = VOCABULARIES[settings.tokens].from_text(text, settings.max_words)
    else:
        vocabulary = base_model.vocabulary.extend_with(text, settings.max_words)
    corpus = make_corpus(text, vocabulary, settings)
    check_memory(settings, len(vocabulary), corpus.max_batch_tokens, backend)
    if unknown_count := vocabulary.count_unknown(text).total():
        corpus.notes.append(
            f"{unknown_count / corpus.size:.1%} of the text is <unk>: see --max-words"
        )
    manual_seed(settings.seed)
    model = LanguageModel(vocabulary, settings)
    if base_model is not None:
        inherit_weights(base_model, model)
        new_tokens = vocabulary.tokens[len(base_model.vocabulary) :]
        added_note = (
            f"new {vocabulary.unit}s ({len(new_tokens):,}): {format_tokens(new_tokens)}"
            if new_tokens
            else "nothing new"
        )
        corpus.notes.append(f"fine-tuning; the vocabulary gains {added_note}")
    optimizer = optim.AdamW(model.parameters(), settings.lr, weight_decay=settings.weight_decay)
    return Run(model, optimizer, corpus.hash), corpus


def _resume_run(
    text: str, out: FilePath, overrides: dict[str, Any], backend: str
) -> tuple[Run, Corpus]:
    run = load_run(out, overrides)
    vocabulary, settings = run.model.vocabulary, run.model.settings
    mismatch = f"--resume needs the text that {out} was trained on, and this text differs"
    hint = "To fine-tune on a new text, use --init-from"
    text = frame_lines(text) if settings.lines else text
    if settings.tokens == "char" and (unknown_counts := vocabulary.count_unknown(text)):
        raise ValueError(
            f"{mismatch}: the model's vocabulary lacks {format_tokens(unknown_counts)}. {hint}"
        )
    corpus = make_corpus(text, vocabulary, settings)
    check_memory(settings, len(vocabulary), corpus.max_batch_tokens, backend)
    if corpus.hash != run.text_hash:
        raise ValueError(f"{mismatch}: name the same files in the same order. {hint}")
    return run, corpus


@contextlib.contextmanager
def _reserve_output(
    out: FilePath | None, input_paths: list[FilePath], resume: bool, overwrite: bool
) -> Iterator[None]:
    """Check before training that `out` may be written, and hold its lock in this block."""
    if resume and overwrite:
        raise ValueError("--resume continues a run and --overwrite restarts it: choose one")
    if resume and (out is None or not os.path.exists(out)):
        raise FileNotFoundError(f"there is no model at {out} to resume: omit --resume")
    if out is None:
        yield
        return
    if not os.path.basename(out) or (os.path.exists(out) and not os.path.isfile(out)):
        raise ValueError(f"--out must name a regular file, such as model.npz, got '{out}'")
    check_not_input(out, input_paths)
    check_writable(out)
    with lock_output(out):
        if os.path.exists(out) and not (resume or overwrite):
            raise FileExistsError(f"{out} exists: --resume continues it, --overwrite replaces it")
        yield


def compute_validation_interval(steps_per_epoch: int) -> int:
    """Return the interval in steps: an epoch, several short ones, or part of a long one."""
    if steps_per_epoch >= 2000:
        return math.ceil(steps_per_epoch / 4)
    return steps_per_epoch * math.ceil(100 / steps_per_epoch)


class Trainer:
    """Runs the training loop, with periodic validation and checkpoints."""

    def __init__(self, run: Run, corpus: Corpus, out: FilePath | None, reporter: Progress) -> None:
        self.run, self.corpus, self.out, self.reporter = run, corpus, out, reporter
        self.steps_per_epoch = corpus.steps_per_epoch
        self.total_steps = run.model.settings.count_total_steps(self.steps_per_epoch)
        self.validation_interval = compute_validation_interval(self.steps_per_epoch)
        if run.model.settings.patience and corpus.validation is None:
            raise ValueError("--patience requires a validation set: raise --val-fraction")
        self.saved_step, self.saved_at = run.step, time.monotonic()
        self.recovery_path: str | None = None  # the latest checkpoint, if it is not in `out`
        self.pending_losses: list[Tensor] = []  # the latest losses, still on the backend

    def train_to_completion(self) -> None:
        run, reporter = self.run, self.reporter
        if run.step >= self.total_steps:
            reporter.log_message(
                f"{self.out} has had {run.step} steps: raise --epochs or --steps for more"
            )
            return
        if self.should_stop_early():
            reporter.log_message(
                f"{self.out} stopped early, at step {run.step}: raise --patience for more"
            )
            return
        self.log_start()
        # Overflow warnings are disabled: an overflow is detected as a non-finite loss or gradient.
        with defer_signals() as pending_signals, np.errstate(all="ignore"):
            try:
                self.run_steps(pending_signals)
            except FloatingPointError as error:
                raise FloatingPointError(
                    f"training diverged by step {run.step}: try a lower --lr than "
                    f"{run.model.settings.lr:g}. {self.describe_checkpoint()}. Cause: {error}"
                ) from error
            reporter.close()
            self.log_summary()

    def run_steps(self, pending_signals: list[int]) -> None:
        run, interval, first_step = self.run, self.validation_interval, self.run.step + 1
        # Drop an earlier run's final validation, so the history equals an uninterrupted run's.
        run.model.history = [entry for entry in run.model.history if entry.step % interval == 0]
        while run.step < self.total_steps:
            if not self.corpus.continues_previous(run.step):
                run.state = None  # each sequence starts here, with a zero state
            inputs, targets = self.corpus.get_batch(run.step)
            run.optimizer.lr = run.model.settings.compute_learning_rate(run.step, self.total_steps)
            run.step += 1
            self.pending_losses.append(learn(run, inputs, targets))
            token_count = int((targets.numpy() != IGNORE_INDEX).sum())
            self.reporter.record_step(run.step, self.total_steps, token_count)

            is_last_step = bool(pending_signals) or run.step == self.total_steps
            should_validate = run.step % interval == 0 or run.step == self.total_steps
            is_save_due = time.monotonic() - self.saved_at > SAVE_INTERVAL
            should_save = is_last_step or should_validate or is_save_due
            if should_save or run.step == first_step or run.step % LOSS_READ_INTERVAL == 0:
                self.read_losses()
            if should_validate:
                self.validate()
            if is_last_step or self.should_stop_early():
                self.save_checkpoint()
                return
            if should_save:
                try:
                    self.save_checkpoint()
                except OSError as error:
                    self.reporter.log_warning(
                        f"warning: the save at step {run.step} failed, and training continues. "
                        f"{self.out}: {error.strerror}"
                    )

    def should_stop_early(self) -> bool:
        """Return whether the last `patience` validations all failed to improve the best loss."""
        run, patience = self.run, self.run.model.settings.patience
        if not patience or run.best_step is None:
            return False
        return (
            run.step // self.validation_interval - run.best_step // self.validation_interval
            >= patience
        )

    def read_losses(self) -> None:
        losses = [_check_loss(loss.item()) for loss in self.pending_losses]
        self.reporter.show_loss(sum(losses) / len(losses), self.run.model.settings.tokens)
        self.run.losses += losses
        self.pending_losses.clear()

    def validate(self) -> None:
        run, validation_ids = self.run, self.corpus.validation
        training_loss, loss = sum(run.losses) / len(run.losses), None
        epoch = run.step / self.steps_per_epoch
        line = f"epoch {epoch:.4g}, step {run.step}: training loss {training_loss:.4f}"
        if run.step % self.validation_interval == 0:
            run.losses.clear()
        if validation_ids is None:  # check that the last update did not make the weights diverge
            with run.model.inference_mode():
                inputs, targets = self.corpus.get_batch(run.step)
                logits = run.model(inputs)[0].reshape(-1, len(run.model.vocabulary))
                _check_loss(cross_entropy(logits, targets.reshape(-1)).item())
        else:
            loss = _check_loss(compute_mean_loss(run.model, validation_ids))
            line += f", validation loss {loss:.4f}"
            if run.best_loss is None or loss < run.best_loss:
                run.best, run.best_loss, run.best_step = run.model.state_dict(), loss, run.step
                line += " (best so far)"
        run.model.history.append(Validation(run.step, training_loss, loss))
        if self.reporter.enabled:
            length = 30 if run.model.settings.lines or self.corpus.unit == "word" else 120
            text = sample(run.model, length=length, temperature=0.8, seed=run.step)[:300]
            printable_text = "".join(
                c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text
            )
            self.reporter.log_message(
                f"{line}\n{textwrap.indent(printable_text, '  | ', lambda _: True)}"
            )

    def save_checkpoint(self) -> None:
        """Save the run to `out`. If that raises, the latest complete checkpoint is not deleted."""
        try:
            if self.out is not None:
                save_run(self.run, self.out)
        except ReplaceError as error:
            self.record_checkpoint(error.recovery_path)
            raise
        else:
            self.record_checkpoint(None)
        finally:
            self.saved_at = time.monotonic()

    def record_checkpoint(self, recovery_path: str | None) -> None:
        """Record that this step is saved, and delete the recovery file that it supersedes."""
        if self.recovery_path is not None:
            with contextlib.suppress(OSError):
                os.remove(self.recovery_path)
        self.saved_step, self.recovery_path = self.run.step, recovery_path

    def describe_checkpoint(self) -> str:
        if self.out is None or not self.saved_step:
            return "Nothing was saved"
        return f"{self.recovery_path or self.out} is as it was saved at step {self.saved_step}"

    def log_start(self) -> None:
        model, log_message = self.run.model, self.reporter.log_message
        settings, size = model.settings, sum(math.prod(p.shape) for p in model.parameters())
        log_message(describe_backend(model.backend))
        log_message(
            f"text: {self.corpus.size:,} {self.corpus.unit}s, vocabulary {len(model.vocabulary):,}"
        )
        log_message(
            f"model: {settings.cell.upper()} {settings.layers} × {settings.hidden}, "
            f"{size:,} parameters"
        )
        for note in self.corpus.notes:
            log_message(note)
        if self.run.step:
            log_message(f"resuming after step {self.run.step}")

    def log_summary(self) -> None:
        run, log_message = self.run, self.reporter.log_message
        if run.best_loss is not None:
            log_message(f"best validation loss {run.best_loss:.4f}, at step {run.best_step}")
        stopped_early = run.step < self.total_steps and self.should_stop_early()
        if stopped_early:
            log_message(
                f"stopped early after step {run.step}: the validation loss no longer decreases"
            )
        if self.out is not None and run.step < self.total_steps and not stopped_early:
            log_message(
                f"stopped after step {run.step} and saved {self.out}: add --resume to continue"
            )
        elif self.out is not None:
            log_message(f"saved {self.out}")


def _check_loss(loss: float) -> float:
    if not loss < DIVERGENCE_LOSS:  # NaN fails the comparison too
        raise FloatingPointError(f"the loss is {loss:.3g}")
    return loss
