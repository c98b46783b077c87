import logging

import pytest
import torch

from biols.errors import InputError
from biols.inference import devices, resolve_device

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be..."


@pytest.fixture
def gpu(monkeypatch, caplog):
    """torch finds a GPU, on which the first operation raises the given error, if any."""

    def install(fault):
        def ones(size, device):
            assert device == "cuda"
            if fault:
                raise RuntimeError(fault)
            return torch.zeros(size)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch, "ones", ones)

    caplog.set_level(logging.WARNING)
    devices._gpu_or_cpu.cache_clear()
    yield install
    devices._gpu_or_cpu.cache_clear()


def test_a_gpu_that_works_is_taken(gpu, caplog):
    gpu(None)
    assert [resolve_device(name).type for name in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]
    assert not caplog.messages


@pytest.mark.parametrize(
    ("fault", "advice"),
    [(NO_KERNELS, "on the device). Install a build of torch"), ("CUDA error: out of memory", "Free its memory")],
)
def test_a_gpu_that_cannot_run_is_left_with_one_note_or_refused(gpu, caplog, fault, advice):
    gpu(fault)
    assert [resolve_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    (note,) = caplog.messages
    assert "Using the CPU" in note and advice in note
    with pytest.raises(InputError, match='device is "cuda"') as refusal:
        resolve_device("cuda")
    assert advice in str(refusal.value)
