import pytest

from markovia.backends import tuning
from markovia.backends.cpu.backend import CpuBackend
from markovia.backends.selection import load_cuda_backend

#: Values that make short inputs take the code paths of long ones.
SMALL_THRESHOLDS = {
    "cpu": {
        "BUFFER_SIZE": 1 << 11,
        "FUSED_BUFFER_SIZE": 1 << 9,
        "MAX_BUFFER_SIZE": 1 << 15,
        "MIN_SORTED_CHUNK_COUNT": 2,
        "COST_UNIT_NS": 500.0,
        "MIN_TRANSFER_STEPS_PER_STATE": 50,
    },
    "cuda": {
        "MAX_GPU_BUFFER_SIZE": 100,
        "MIN_GPU_CHUNK_LENGTH": 2,
        "GPU_WARMUP_LENGTH": 2,
        "MAX_GPU_ROUNDS": 2,
        "GPU_RUN_LENGTH": 4,
    },
}


@pytest.fixture(params=["cpu", "cpu-small", "cuda", "cuda-small"])
def backend(request, monkeypatch):
    """Each backend that must match the reference, with its own thresholds and with small ones."""
    name, _, is_small = request.param.partition("-")
    for key, value in SMALL_THRESHOLDS[name].items() if is_small else ():
        monkeypatch.setattr(tuning, key, value)
    return (
        CpuBackend() if name == "cpu" else load_cuda_backend(request.getfixturevalue("cuda"), False)
    )
