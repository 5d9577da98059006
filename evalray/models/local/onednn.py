"""Linear layers through oneDNN, with their weights laid out for its kernels once.

torch multiplies float32 matrices with MKL, which lays the weights out anew for each product, and is slow
on AMD's processors. The two operators here are those that torch's own compiler emits for a frozen model.
"""

from typing import Any

import torch

from evalray.models.local.prefixes import MASKABLE_MODELS

_USUAL_ROWS = 256


class _PackedLinear(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, linear: Any) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _USUAL_ROWS)
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Any) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")


def pack_linear_layers(model: Any) -> None:
    """Only where it is known to be faster, and in models that are known not to read a layer's `weight`."""
    if (
        (model.device.type, model.dtype) == ("cpu", torch.float32)
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
        and model.config.model_type in MASKABLE_MODELS
    ):
        # By name, so that each layer's old weights are freed before the next is packed.
        for name in [name for name, each in model.named_modules() if type(each) is torch.nn.Linear]:
            model.set_submodule(name, _PackedLinear(model.get_submodule(name)))
