"""What a plug-in has learned, as plain tensors: its parameters, its buffers, and any attribute that is a tensor."""

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from biols.errors import InputError


def state_of(plugin: nn.Module) -> dict[str, Tensor]:
    state = {}
    for prefix, module in plugin.named_modules(remove_duplicate=False):
        own = dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False)) | vars(module)
        for name, value in own.items():
            if isinstance(value, Tensor) and not is_lazy(value):
                state[f"{prefix}.{name}".lstrip(".")] = value.detach().clone().contiguous()
    return state


def restore_state(plugin: nn.Module, state: dict[str, Tensor]) -> None:
    """Tensors are replaced, not copied into, since their shapes may have been learned too."""
    for path, value in state.items():
        prefix, _, name = path.rpartition(".")
        try:
            module = plugin.get_submodule(prefix)
        except AttributeError:
            raise InputError(
                f"{type(plugin).__name__} makes its module {prefix} while learning, so it cannot be stored. Make it in "
                "__init__, with torch's lazy layers where a size is not known yet."
            ) from None
        is_parameter = isinstance(getattr(module, name, None), nn.Parameter)
        setattr(module, name, nn.Parameter(value.clone(), requires_grad=False) if is_parameter else value.clone())
