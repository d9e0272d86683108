"""The mock driver rejects what CUDA forbids; otherwise the other tests would prove little."""

import subprocess
import sys

import pytest

PRELUDE = """
from ctypes import *
cuda, nvrtc = CDLL("libcuda.so.1"), CDLL("libnvrtc.so.13")

def create_handle(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle

def launch(body, threads, memory):
    source = f'extern "C" __global__ void __launch_bounds__(64) k(int* p) {{ {body} }}'
    program = create_handle(nvrtc.nvrtcCreateProgram, source.encode(), None, 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, 1, byref(c_char_p(b"--gpu-architecture=sm_90"))) == 0
    cubin = create_string_buffer(1 << 20)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    kernel = create_handle(cuda.cuModuleGetFunction, create_handle(cuda.cuModuleLoadData, cubin), b"k")
    return cuda.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream, byref(pointer(memory)), None)

cuda.cuInit(0)
cuda.cuCtxSetCurrent(create_handle(cuda.cuDevicePrimaryCtxRetain, 0))
stream, event = create_handle(cuda.cuStreamCreateWithPriority, 1, 0), create_handle(cuda.cuEventCreate, 0)
memory = create_handle(cuda.cuMemAlloc_v2, c_size_t(256))
wait = lambda: cuda.cuStreamSynchronize(stream)
"""

MISUSES = {
    "over its launch bounds": "launch('', 65, memory)",
    "the block is empty or too large": "launch('', 2048, memory)",
    "uses freed memory": "launch('', 1, memory) or cuda.cuMemFree_v2(memory) or wait()",
    "not every thread reached a barrier": "launch('if (threadIdx.x) __syncthreads();', 64, memory) or wait()",
    "has not been reached": "cuda.cuEventRecord(event, stream) or cuda.cuEventElapsedTime_v2(byref(c_float()), event, event)",
    "event is not alive": "cuda.cuEventDestroy_v2(event) or cuda.cuEventQuery(event)",
    "no context is current": "cuda.cuCtxSetCurrent(None) or wait()",
    "not pinned": "cuda.cuMemcpyHtoDAsync_v2(memory, b'1234', c_size_t(4), stream)",
}


@pytest.mark.parametrize("rule", MISUSES)
def test_a_misuse_fails_and_is_logged(rule, mock):
    subprocess.run([sys.executable, "-c", f"{PRELUDE}\nassert {MISUSES[rule]}"], check=True)
    assert rule in mock.take_misuses()
