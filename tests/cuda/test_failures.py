"""Missing libraries and failed calls give clear errors, and never a fallback to the CPU."""

import ctypes.util

import pytest

from support.arrays import run_case
from support.binary import get_report, run_thunkscope
from support.fixtures import FIXTURES

CASE = FIXTURES / "ensemble-jax0.12"
requires_no_cuda = pytest.mark.skipif(
    any(map(ctypes.util.find_library, ["cuda", "nvrtc", "cublas"])), reason="CUDA is installed here"
)


def run_to_failure(case=CASE, device="cuda"):
    return run_thunkscope("run", case, "--device", device, status=1).stderr


@requires_no_cuda
@pytest.mark.parametrize(
    ("present", "advice"),
    [
        ([], "libcuda.so.1) was not found"),
        (["cuda"], "pip install 'nvidia-cuda-nvrtc==13.*'"),
        (["cuda", "nvrtc"], "pip install 'nvidia-cublas==13.*'"),
    ],
)
def test_a_missing_library_is_named_with_installation_advice(present, advice, mock):
    mock.expose_only(*present)
    assert advice in run_to_failure()
    assert advice in run_thunkscope("devices").stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"DRIVER": 11080}, "driver is too old: it supports CUDA 11.8"),
        (
            {"DRIVER": 12020},
            "too new for the driver: remove it from that path and run `pip install nvidia-cuda-nvrtc-cu12`",
        ),
        ({"NVRTC": 11}, "NVRTC 11.99 on the library path is too old"),
        ({"GPUS": 0}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_an_unsupported_configuration_is_described(settings, message, mock):
    mock.configure(**settings)
    assert message in run_to_failure()
    devices = get_report("devices")
    assert any(message in problem for problem in devices["problems"])
    assert [device["device"] for device in devices["devices"] if device["ready"]] == ["cpu"]


def test_devices_lists_the_gpus(mock):
    mock.configure(GPUS=2)
    assert "cuda:1   ready, Mock GPU, sm_90, 80.0 GiB" in run_thunkscope("devices").stdout
    assert "there is no cuda:2: the driver shows 2 GPUs" in run_to_failure(device="cuda:2")


@requires_no_cuda
def test_libraries_installed_by_pip_are_found(mock):
    mock.use_real_nvrtc()
    (nvrtc,) = (
        library for library in get_report("devices")["libraries"] if library["name"] == "NVRTC"
    )
    assert nvrtc["version"] == "13.0" and nvrtc["folder"].endswith("nvidia/cu13/lib")


def test_out_of_memory_reports_the_required_size(mock):
    mock.configure(MEMORY=100_000)
    assert "MiB with 0.1 of 0.1 MiB free" in run_to_failure()


DRIVER_CALLS = [
    "cuDevicePrimaryCtxRetain",
    "cuMemAlloc_v2",
    "cuMemHostAlloc",
    "cuMemcpyHtoD_v2",
    "cuMemcpyDtoH_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuModuleLoadData",
    "cuModuleGetFunction",
    "cuLaunchKernel",
    "cuStreamCreateWithPriority",
    "cuStreamSynchronize",
    "cuStreamWaitEvent",
    "cuEventCreate",
    "cuEventRecord",
    "cuEventElapsedTime_v2",
]


@pytest.mark.parametrize("function", DRIVER_CALLS)
def test_a_failed_driver_call_is_reported(function, mock, tmp_path):
    case = FIXTURES / "collectives-h100-jax0.12"
    for call_number in (1, 3):
        mock.configure(FAIL=f"{function}:{call_number}:2")
        options = ("--device", "cuda", "--outputs", tmp_path / "out.npz")
        message = run_thunkscope("run", case, *options, status=1).stderr
        assert (
            f"out of memory (CUDA_ERROR_OUT_OF_MEMORY in {function.removesuffix('_v2')})" in message
        )


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("kernel:3:700", "illegal memory access"),
        ("cublasCreate_v2:1:3", "cuBLAS: out of memory"),
        ("cublasGemmStridedBatchedEx:2:13", "CUBLAS_STATUS_EXECUTION_FAILED"),
        ("nvrtcCompileProgram:1:7", "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE"),
    ],
)
def test_a_fault_ends_the_run(failure, message, mock):
    if failure.startswith("nvrtc"):
        mock.use_empty_cache()
    mock.configure(FAIL=failure)
    assert message in run_to_failure()


def test_kernels_are_cached_and_recompiled_if_the_cache_is_corrupt(mock, tmp_path):
    cache = mock.use_empty_cache()
    run_case(CASE, tmp_path, "--device", "cuda")
    mock.configure(FAIL="nvrtcCompileProgram:1:6")
    run_case(CASE, tmp_path, "--device", "cuda")
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert "NVRTC_ERROR_COMPILATION" in run_to_failure()
    mock.configure(FAIL="")
    run_case(CASE, tmp_path, "--device", "cuda")
