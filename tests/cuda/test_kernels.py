"""Every GPU launch strategy matches the CPU's results, and compiles with the real NVRTC."""

import re
import struct

import pytest

from support.arrays import assert_same_arrays
from support.binary import run_thunkscope
from support.fixtures import ALL_CASES, FIXTURES

HELPERS = """
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
max { a = f64[] parameter(0)  b = f64[] parameter(1)  ROOT r = f64[] maximum(a, b) }
any { a = pred[] parameter(0)  b = pred[] parameter(1)  ROOT r = pred[] or(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = pred[] compare(a, b), direction=LT }
"""


def generate_reduction(element_type, shape, result, dimensions):
    reducer = {"f32": "add", "f64": "max", "pred": "any"}[element_type]
    return f"""x = {element_type}[{shape}] parameter(0)  start = {element_type}[] constant({"false" if element_type == "pred" else 0})
        ROOT r = {element_type}[{result}] reduce(x, start), dimensions={{{dimensions}}}, to_apply={reducer}"""


def generate_dot(element_type, layouts):
    lhs, rhs, result = layouts.split()
    return f"""a = {element_type}[2,3,40,50]{{{lhs}}} parameter(0)  b = {element_type}[3,2,50,60]{{{rhs}}} parameter(1)
        ROOT r = {element_type}[2,3,40,60]{{{result}}} dot(a, b), lhs_batch_dims={{0,1}}, rhs_batch_dims={{1,0}},
        lhs_contracting_dims={{3}}, rhs_contracting_dims={{2}}"""


def generate_fused_sum(count):
    parameters = "\n".join(f"p{i} = f32[40] parameter({i})" for i in range(count))
    sums = "\n".join(
        f"s{i} = f32[40] add({f's{i - 1}' if i > 1 else 'p0'}, p{i})" for i in range(1, count)
    )
    names = ", ".join(f"p{i}" for i in range(count))
    return (
        f"sum {{ {parameters}\n{sums} }}",
        f"{parameters}\nROOT r = f32[40] fusion({names}), kind=kLoop, calls=sum",
    )


PROGRAMS = {
    "rows for warps": generate_reduction("f32", "37,100", "37", "1"),
    "rows for blocks": generate_reduction("f64", "5,3000", "5", "1"),
    "rows of flags": generate_reduction("pred", "9,70", "9", "1"),
    "columns": generate_reduction("f32", "300,70", "70", "0"),
    "everything": generate_reduction("f32", "300,1001", "", "0,1"),
    "real product": generate_dot("f32", "3,2,1,0 2,3,1,0 3,2,1,0"),
    "double product": generate_dot("f64", "2,3,0,1 3,2,1,0 2,3,1,0"),
    "complex product": generate_dot("c64", "3,1,2,0 3,2,1,0 3,1,2,0"),
    "double complex product": generate_dot("c128", "0,1,2,3 2,3,1,0 2,3,1,0"),
    "convolution": """x = f32[2,9,8,6] parameter(0)  w = f32[3,2,3,8] parameter(1)
        ROOT r = f32[2,9,7,8] convolution(x, w), dim_labels=b01f_01io->b01f, feature_group_count=2,
        window={size=3x2 stride=2x1 pad=1_1x-1_2 lhs_dilate=2x1 rhs_dilate=1x2 rhs_reversal=0x1}""",
    "sort through the host": """x = f32[300000] parameter(0)
        ROOT r = f32[300000] sort(x), dimensions={0}, to_apply=less""",
    "more buffers than parameters": generate_fused_sum(600),
}


def write_program(name, directory):
    program = PROGRAMS[name]
    helpers, entry = (HELPERS, program) if isinstance(program, str) else program
    (directory / "program.hlo").write_text(f"{helpers}\nENTRY main {{ {entry} }}")
    return directory / "program.hlo"


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_gpu_matches_the_cpu(name, tmp_path):
    for device in ("cpu", "cuda"):
        options = ["--device", device, "--outputs", tmp_path / f"{device}.npz"]
        run_thunkscope("run", write_program(name, tmp_path), *options)
    assert_same_arrays(tmp_path / "cuda.npz", tmp_path / "cpu.npz", 1e-4)


@pytest.mark.parametrize("name", [*(case.name for case in ALL_CASES), *PROGRAMS])
def test_the_real_nvrtc_compiles_every_kernel_for_sm_90(name, mock, tmp_path):
    mock.use_real_nvrtc()
    cache = mock.use_empty_cache()
    # The module is compiled by now, and the mock driver could not run it.
    mock.configure(FAIL="cuModuleLoadData:1:801")
    program = write_program(name, tmp_path) if name in PROGRAMS else FIXTURES / name
    assert (
        "in cuModuleLoadData" in run_thunkscope("run", program, "--device", "cuda", status=1).stderr
    )
    (entry,) = cache.iterdir()
    source, cubin = entry.read_bytes()[4:].split(b"\0", 1)
    (machine,), (flags,) = struct.unpack_from("<H", cubin, 18), struct.unpack_from("<I", cubin, 48)
    assert source.startswith(b"NVRTC 13.0 ")
    assert (cubin[:4], machine, flags >> 8 & 255) == (b"\x7fELF", 190, 90)
    assert set(re.findall(rb"\.text\.(kernel_\d+)", cubin)) == set(
        re.findall(rb"kernel_\d+", source)
    )
