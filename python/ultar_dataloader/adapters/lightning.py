"""Lightning's Trainer. It finds the callback here by an entry point, so users need not pass it.

No hook of a callback comes between getting a loader and reading from it. So for the time of a run,
the callback joins the strategy's `process_dataloader`, which may put a wrapper in a loader's place.
Every Trainer loads this module, so it imports little, and changes only Ultar's loaders.
"""

import copy
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ultar_dataloader.stream.progress import Progress


def callback(package: str = "lightning.pytorch") -> Any:
    return _callback_class(package)()


def callback_for_pytorch_lightning() -> Any:
    return callback("pytorch_lightning")


@functools.cache
def _callback_class(package: str) -> type:
    """Lightning is published as two packages, and each knows only its own `Callback`."""
    bases = _Hooks, importlib.import_module(package).Callback
    return type("UltarCallback", bases, {"__reduce__": lambda _: (callback, (package,))})


class _Hooks:
    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # Trainers that are given one list of callbacks each add another of these to it.
        if not isinstance(trainer.strategy.process_dataloader, _Wrapping):
            trainer.strategy.process_dataloader = _Wrapping(trainer)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if isinstance(wrapping := trainer.strategy.process_dataloader, _Wrapping):
            wrapping.end()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")


class _Wrapping:
    """A strategy's `process_dataloader` for the time of one run."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._process = trainer, trainer.strategy.process_dataloader
        self._training: list[_Training] = []

    def __call__(self, loader: Any) -> Any:
        loader = self._process(loader)
        if "ultar_dataloader.torch" not in sys.modules:
            return loader
        from ultar_dataloader.torch.iterable import IterableStream, restart
        from ultar_dataloader.torch.loader import StreamLoader, progress_of

        # A `CombinedLoader` still has the wrappers of an earlier run.
        loader = loader.loader if isinstance(loader, _Wrapper) else loader
        dataset, is_training = getattr(loader, "dataset", None), self._trainer.training
        if isinstance(dataset, IterableStream) and not is_training:
            return _Evaluation(loader, functools.partial(restart, dataset))
        if not isinstance(loader, StreamLoader):
            return loader
        if not is_training:
            return _Evaluation(loader, progress_of(loader).restart)
        # Lightning may ask for its loaders anew, and be given the same.
        self._give_back()
        self._training = [wrapper for wrapper in self._training if not wrapper.has_begun]
        self._training.append(_Training(loader, progress_of(loader), self._trainer))
        return self._training[-1]

    def end(self) -> None:
        self._give_back()
        strategy = self._trainer.strategy
        del strategy.process_dataloader
        if strategy.process_dataloader != self._process:
            strategy.process_dataloader = self._process

    def _give_back(self) -> None:
        for wrapper in self._training:
            wrapper.give_back()


class _Wrapper:
    """It has all the attributes of its loader, but does not pass on Lightning's epochs."""

    sampler: Any = None

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        # While it is being unpickled, it has no loader.
        return getattr(object.__getattribute__(self, "loader"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets a loader's `worker_init_fn`, and `_iterator` once it has ended the workers.
        is_option = name == "_iterator" or not name.startswith("_")
        if is_option and name != "loader" and name in vars(self.loader):
            setattr(self.loader, name, value)
        else:
            super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self.loader)


class _Evaluation(_Wrapper):
    """Each loop gives the same rows, however far the last one came."""

    def __init__(self, loader: Any, restart: Callable[[], None]) -> None:
        super().__init__(loader)
        self._restart = restart

    def __iter__(self) -> Iterator[Any]:
        self._restart()
        yield from self.loader


class _Training(_Wrapper):
    """Keeps a loader in step with Lightning's own counts of epochs and batches."""

    _given_count: int
    _ended: "tuple[Progress, int] | None"
    """The loader's previous loop within this epoch, and the batches given until its end."""

    def __init__(self, loader: Any, progress: "Progress", trainer: Any) -> None:
        super().__init__(loader)
        if not hasattr(trainer.fit_loop, "restarted_mid_epoch"):
            raise ImportError("to train on a StreamLoader, install Lightning 2.5 or later")
        self._progress = progress
        # Lightning takes the length once.
        progress.settle()
        progress.make_steady()
        # Lightning calls it before each epoch, also before one that it resumes.
        self.sampler = SimpleNamespace(set_epoch=self._begin_epoch)
        self._fit_loop = trainer.fit_loop
        step = inspect.signature(trainer.lightning_module.training_step)
        self._step_fetches = "dataloader_iter" in step.parameters
        self._epoch: int | None = None
        self._state: dict[str, Any] | None = None
        self._count_anew()

    @property
    def has_begun(self) -> bool:
        return self._epoch is not None

    def __iter__(self) -> Iterator[Any]:
        if self._progress.has_ended:
            # Beside a longer loader, Lightning wants more of this one.
            self._ended = copy.copy(self._progress), self._given_count
        else:
            # It drops what it has read ahead.
            self.give_back()
        for batch in self.loader:
            self._given_count += 1
            yield batch

    def state_dict(self) -> dict[str, Any]:
        if state := self._saved_state():
            return state
        progress, count = self._progress, self._untrained_count()
        if self._ended and count > (later_count := self._given_count - self._ended[1]):
            progress, count = self._ended[0], count - later_count
        # It takes one off once it has ended, which this count has done already.
        return progress.state_dict(behind=count and count + progress.has_ended)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """It is loaded when the epoch begins, as is one that Lightning has not handed over."""
        self._state = state

    def give_back(self) -> None:
        """Have the batches come again that Lightning has fetched, but not trained on."""
        if count := self._untrained_count():
            self._progress.take_back(count)
        self._count_anew()

    def _untrained_count(self) -> int:
        trained_count = self._fit_loop.epoch_loop.batch_progress.total.processed - self._first_batch
        # A step may fetch any number of batches itself, and the tuner sets the count back.
        if self._step_fetches or trained_count < 0:
            return 0
        return max(0, self._given_count - trained_count)

    def _count_anew(self) -> None:
        self._given_count = 0
        self._ended = None
        self._first_batch: int = self._fit_loop.epoch_loop.batch_progress.total.processed

    def _begin_epoch(self, epoch: int) -> None:
        progress, is_next, self._epoch = self._progress, self._epoch == epoch - 1, epoch
        has_fetched = self._given_count > 0
        self.give_back()
        if is_next:
            progress.move_on()
            return
        if state := self._saved_state():
            self._state = None
            self._resume(state)
        elif progress.is_endless:
            if epoch and progress.is_at_beginning and not progress.epoch:
                self.loader.set_epoch(epoch)
        elif epoch or not progress.is_placed:
            self.loader.set_epoch(epoch * progress.epochs_in_loop)
        # Without a length, Lightning has read a batch already, from where the loader stood then.
        if has_fetched:
            iter(self._fit_loop._data_fetcher)

    def _saved_state(self) -> dict[str, Any] | None:
        """Lightning hands over none between epochs, or after `estimated_stepping_batches`."""
        loop = self._fit_loop
        if not (states := loop._combined_loader_states_to_load):
            return self._state
        stateful = [x for x in loop._combined_loader.flattened if hasattr(x, "load_state_dict")]
        if len(states) == len(stateful):
            own = next(i for i, loader in enumerate(stateful) if loader is self)
            # Between epochs, the data may have been changed on purpose.
            if states[own] and (loop.restarting or self._progress.goes_on):
                self._state = states[own]
            states[own] = None
        return self._state

    def _resume(self, state: dict[str, Any]) -> None:
        progress, loop = self._progress, self._fit_loop
        self.loader.load_state_dict(state)
        progress.make_steady()
        batches = loop.epoch_loop.batch_progress
        count = batches.current.processed
        was_last = batches.is_last_batch and count == batches.current.ready
        # Lightning will add the batch in whose last hook the checkpoint was saved.
        is_added = loop.epoch_loop.restarted_on_train_batch_end
        # Otherwise it has yet to validate, or to end the epoch.
        is_over = was_last and (is_added or not loop.restarted_mid_epoch)
        if is_over or not loop.restarting:
            if not progress.is_at_beginning:
                progress.move_on()
            count = loop.max_batches if is_added else 0
        elif was_last:
            count = loop.max_batches
        elif not progress.is_endless and loop.max_batches == len(self):
            # Other ranks, or other data, leave another number of steps.
            count = len(self) - (progress.steps_left() or 0)
        batches.current.completed = count - is_added
        _mend_counts(loop)
        # The loaders of a `CombinedLoader` come here in turn, and all need the flag as saved.
        if self is [x for x in loop._combined_loader.flattened if isinstance(x, _Training)][-1]:
            batches.is_last_batch = was_last and not is_over


def _mend_counts(loop: Any) -> None:
    """A resume leaves some of Lightning's counts uneven, and it would misread later checkpoints.

    It tells from them in which hook one was saved, and so whether its epoch goes on.
    """
    batches, epochs = loop.epoch_loop.batch_progress.total, loop.epoch_progress
    batches.ready = batches.started = batches.processed
    batches.completed = batches.processed - loop.epoch_loop.restarted_on_train_batch_end
    if loop.restarted_mid_epoch or loop.restarted_on_epoch_end:
        for counts in (epochs.total, epochs.current):
            counts.ready = counts.started = counts.processed + 1
            counts.completed = counts.processed
