"""Wrappers that would go wrong with a table inside, refused as the table's module joins them."""

from __future__ import annotations

import sys

from torch import nn
from torch.optim.swa_utils import AveragedModel

from heter_ps.torch._module import modules_of


def check_parent(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if child is None:
        return
    if isinstance(parent, AveragedModel) and any(modules_of(child)):
        raise TypeError(
            "AveragedModel averages parameters, and would leave the rows of a heter-ps table as "
            "they are now: average the dense part of the model, and use it with the live tables"
        )
    pretrained = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    # `from_pretrained` builds on the meta device, and then fills parameters alone.
    if isinstance(parent, pretrained) and any(own.anchor.is_meta for own in modules_of(child)):
        raise TypeError(
            "from_pretrained cannot fill a table: use heter_ps.torch.save and load, or build the "
            "model and pass the saved tensors to its load_state_dict"
        )
