"""A stand-in for a GPU: CPU tensors that refuse what a GPU's would. It shows placement, not kernels or speed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU, STAND_IN = torch.device("cpu"), torch.device("cpu", 1)
"""torch takes an index after "cpu" and ignores it, so generators and modules accept this device."""
MARK = "on_stand_in"

MOVES = {"to", "type_as", "cpu"}
COPIES = {"copy_", "__set__", "__setitem__", "_has_compatible_shallow_copy_type", "backward"}
"""Calls that change or look at their first argument, and take the others from any device."""
FOLLOWERS = {"__getitem__", "new_tensor", "expand_as", "view_as", "reshape_as"}
"""Calls whose result is where their first argument is, wherever the others are."""


class StandInGpu(TorchFunctionMode):
    """Within this context, and in this thread only, tensors can be made on `STAND_IN` or moved there.

    The mark that says so is on a tensor's storage, which its views and parameters share.
    """

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__":
            name = getattr(getattr(function, "__self__", None), "__name__", name)
        given = _tensors([*args, *kwargs.values()])
        memories = [_memory(tensor) for tensor in given]
        are_there = [hasattr(memory, MARK) for memory in memories]
        first_is_there = bool(given) and are_there[0]
        if first_is_there and name in ("device", "is_cpu", "is_cuda"):
            return {"device": STAND_IN, "is_cpu": False, "is_cuda": True}[name]
        if first_is_there and name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError("numpy cannot read a tensor on a GPU. Call .cpu() on it first, or stay in torch")
            return function(*args, **kwargs).copy()

        destination = _destination(name, args, kwargs)
        if destination is None and name not in COPIES and function is not torch.autograd.grad:
            _refuse_mixing(name, given, are_there)
        result, stays = function(*args, **kwargs), set()
        if function is torch.autograd.grad:
            sources = _tensors([args[1] if len(args) > 1 else kwargs["inputs"]])
            made = [gradient for gradient, source in zip(result, sources, strict=True) if _is_there(source)]
        elif destination is not None and isinstance(result, Tensor):
            wanted = destination == STAND_IN
            if _is_there(result) != wanted and (given or name.endswith(("as_tensor", "asarray"))):
                result = result.clone()  # a move copies; here the result may share its source's memory
            made = [result] if wanted else []
        else:
            made = [result] if (first_is_there if name in FOLLOWERS else any(are_there)) else []
            stays = set(map(id, memories))
        for memory in map(_memory, _tensors(made)):
            if id(memory) not in stays:
                setattr(memory, MARK, True)
        return result


def _destination(name: str, args: tuple, kwargs: dict) -> torch.device | None:
    """The device that a call names, if it does."""
    if name == "cpu":
        return CPU
    for named in (kwargs.get("device"), *((*args[1:2], kwargs.get("other")) if name in MOVES else ())):
        if isinstance(named, Tensor):
            return STAND_IN if _is_there(named) else CPU
        if isinstance(named, torch.device | str):
            return torch.device(named)
    return None


def _refuse_mixing(name: str, given: list[Tensor], are_there: list[bool]) -> None:
    """A GPU takes single numbers and indices from the CPU, and nothing else."""
    if all(are_there) or not any(are_there) or (name in FOLLOWERS and (name != "__getitem__" or are_there[0])):
        return
    if any(not is_there and tensor.dim() for tensor, is_there in zip(given, are_there, strict=True)):
        raise RuntimeError(
            f"{name.strip('_')} is given tensors on the CPU and on the GPU. "
            "Make yours on the device of those that you are given, or move them there"
        )


def _tensors(items: list | tuple) -> list[Tensor]:
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += _tensors(item)
    return found


def _memory(tensor: Tensor) -> Any:
    if type(tensor) is Tensor:
        try:  # this runs for every tensor of every call, so the usual case comes first
            return tensor.untyped_storage()
        except NotImplementedError:
            pass
    plain = torch.func.debug_unwrap(tensor)  # within vmap and grad, tensors are wrappers without a storage
    with torch._C.DisableTorchFunctionSubclass():  # a lazy layer's parameters refuse to be looked at
        return plain.untyped_storage() if plain.layout == torch.strided else plain


def _is_there(tensor: Tensor) -> bool:
    return hasattr(_memory(tensor), MARK)
