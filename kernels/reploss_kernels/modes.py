"""What PyTorch is doing around a call. It has no public names for these questions."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Inside forward mode or torch.func, where a tensor carries more than a kernel reads."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def is_traced() -> bool:
    """Whether something records the ops that run, and so would miss a kernel called directly."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0 or torch.jit.is_tracing()


def is_batch_of_gradients(upstream: Tensor) -> bool:
    """As `is_grads_batched` and `vectorize` make them."""
    return not torch._C._has_storage(upstream)


def reading_back_is_free(tensor: Tensor) -> bool:
    if not tensor.is_cpu or is_traced():
        return False
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    return all(transform.key().name == "Grad" for transform in transforms)
