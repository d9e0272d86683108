"""Every ml_dtypes type that XLA has loads from the file that `np.savez` writes."""

import ml_dtypes
import numpy as np
import pytest

from support.binary import run_thunkscope

HLO_TYPES = {
    "bfloat16": "bf16", "float4_e2m1fn": "f4e2m1fn", "float6_e2m3fn": "f6e2m3fn",
    "float6_e3m2fn": "f6e3m2fn", "float8_e3m4": "f8e3m4", "float8_e4m3": "f8e4m3",
    "float8_e4m3b11fnuz": "f8e4m3b11fnuz", "float8_e4m3fn": "f8e4m3fn",
    "float8_e4m3fnuz": "f8e4m3fnuz", "float8_e5m2": "f8e5m2", "float8_e5m2fnuz": "f8e5m2fnuz",
    "float8_e8m0fnu": "f8e8m0fnu", "int1": "s1", "int2": "s2", "int4": "s4", "uint1": "u1",
    "uint2": "u2", "uint4": "u4",
}  # fmt: skip


def convert_to_f32(directory, array, hlo_type, status=0):
    program, inputs, outputs = (directory / name for name in ("p.hlo", "in.npz", "out.npz"))
    program.write_text(f"ENTRY e {{ x = {hlo_type}[2,2] parameter(0) y = f32[2,2] convert(x) }}")
    np.savez(inputs, array)
    return run_thunkscope("run", program, "--inputs", inputs, "--outputs", outputs, status=status)


@pytest.mark.parametrize("name", [name for name in HLO_TYPES if hasattr(ml_dtypes, name)])
def test_saved_array_loads(name, tmp_path):
    # The narrowest integer types wrap these values.
    with np.errstate(invalid="ignore"):
        array = np.array([[1, -1], [2, 4]], np.float32).astype(getattr(ml_dtypes, name)).T
    convert_to_f32(tmp_path, array, HLO_TYPES[name])
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["out0"], array.astype(np.float32))


def test_float8_e5m2_is_not_read_as_another_type(tmp_path):
    array = np.ones((2, 2), ml_dtypes.float8_e5m2)
    assert "f8e5m2[2,2]" in convert_to_f32(tmp_path, array, "f8e4m3fn", status=1).stderr
