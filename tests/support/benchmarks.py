"""Benchmark programs by group, and the creation of their cases."""

import os
import subprocess
import sys
from pathlib import Path

from support.fixtures import TESTS_DIRECTORY

GROUPS = {
    "loops": "gated_rnn kalman collatz:open switch_machine:open adaptive_ode:open "
    "metropolis:open scalar_leaves:open rare_update:open",
    "dense": "ensemble mlp_adam transformer_grad convnet_grad heat_stencil sort_gather_scatter "
    "spectral_filter",
    "small loops": "collatz switch_machine metropolis scalar_leaves",
    "others": "lstm_grad runge_kutta hamiltonian_mc k_means n_body conjugate_gradient viterbi "
    "gaussian_process decode_step graph_network",
    "operations": "arithmetic exp_log sin_cos tanh_erf power f16_arithmetic complex_arithmetic "
    "integer_division row_sum column_sum softmax argmax cumsum max_pool max_pool_grad transpose "
    "permute pad_join gather_rows gather_elements scatter_rows histogram sort argsort_rows top_k "
    "matmul batched_matmul matvec bf16_matmul int8_matmul convolution first_convolution depthwise "
    "fft real_fft_2d cholesky solve small_inverses qr eigh svd random_normal random_permutation",
}
REPEATS = 10


def create_benchmark_case(label: str, output_directory: Path, platform: str) -> Path:
    """Writes the dump of the program `label`, with XLA's results and timings, to a new case."""
    name, _, variant = label.partition(":")
    case = output_directory / label.replace(":", "-")
    case.mkdir(parents=True, exist_ok=True)
    flags = f"--xla_dump_to={case} --xla_dump_large_constants --xla_dump_hlo_as_text"
    flags += f" --xla_dump_hlo_module_re=jit_{name}"
    if variant:
        flags += " --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=0"
    command = [sys.executable, "-B", TESTS_DIRECTORY / "bench" / "time_xla.py", name, case]
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": platform}
    subprocess.run(command, env=environment, check=True)
    return case
