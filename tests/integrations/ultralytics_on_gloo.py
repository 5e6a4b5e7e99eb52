"""Ultralytics starts several processes for GPUs only. This puts CPUs and gloo in their place."""

import os
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from reploss.integrations.ultralytics import RepLossTrainer


class TwoCpuTrainer(RepLossTrainer):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.world_size, self.ddp = 2, "LOCAL_RANK" not in os.environ

    def _setup_ddp(self):
        distributed.init_process_group("gloo")

    def _setup_train(self):
        wrap = DistributedDataParallel.__init__

        def wrap_without_devices(self, model, device_ids, **options):
            wrap(self, model, **options)

        with patch.object(DistributedDataParallel, "__init__", wrap_without_devices):
            super()._setup_train()

    def validate(self):
        add = distributed.ReduceOp.SUM
        with patch.object(distributed, "ReduceOp", SimpleNamespace(AVG=add, SUM=add)):
            return super().validate()  # Gloo cannot average, so the validation losses come out doubled.

    def final_eval(self):
        """The stock one asks for a GPU. This records where each process ended."""
        record = {"parameters": list(self.model.parameters()), "losses": self.tloss}
        torch.save(record, self.save_dir / f"rank{distributed.get_rank()}.pt")
        distributed.barrier()
        distributed.destroy_process_group()
