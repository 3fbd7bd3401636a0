"""The Lightning loop. Lightning needs torchmetrics and is slow to load, so it loads on use."""

import logging
import signal
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from pathforge.training.batches import Batch
from pathforge.training.objective import Objective


def run_epochs(
    objective: Objective, loader: DataLoader[Batch], device: str, after_epoch: Callable[[int], None]
) -> None:
    """Train until the epochs or the patience run out."""
    import lightning.pytorch as pl
    from lightning.fabric.plugins.environments.lightning import LightningEnvironment
    from lightning.pytorch.utilities.exceptions import SIGTERMException

    class Fit(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.objective = objective

        def training_step(self, batch: Batch) -> Tensor:
            return self.objective.forward(batch)

        def on_train_epoch_end(self) -> None:
            self.trainer.should_stop = self.objective.end_epoch(self.current_epoch)
            if not self.trainer.should_stop:
                after_epoch(self.current_epoch + 1)

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return self.objective.optimizer()

    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    is_mixed = objective.spec.mixed_precision
    has_bfloat16 = device == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)
    trainer = pl.Trainer(
        accelerator=device,
        devices=1,
        precision=None if not is_mixed else "bf16-mixed" if has_bfloat16 else "16-mixed",
        max_epochs=objective.spec.mil.epochs,
        barebones=True,
        # Under SLURM, Lightning would otherwise take the job for a distributed one.
        plugins=[LightningEnvironment()],
    )
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(Fit(), loader)
    except SIGTERMException:  # It would exit with 0, as if the work were done.
        raise SystemExit(128 + signal.SIGTERM) from None
    except (SystemExit, Exception) as error:
        # Lightning answers Ctrl-C by ignoring it for good, and exiting or failing to clean up.
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, interrupt_handler)
        raise KeyboardInterrupt from None
