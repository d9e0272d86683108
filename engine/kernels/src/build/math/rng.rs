//! The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

use crate::build::Val;
use crate::ir::Binary;

/// Threefry 2×32 with 20 rounds.
pub(crate) fn threefry<'b>(key: [Val<'b>; 2], counter: [Val<'b>; 2]) -> [Val<'b>; 2] {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let [mut x, mut y] = [counter[0] + keys[0], counter[1] + keys[1]];
    for injection in 1..=5 {
        for rotation in ROTATIONS[(injection - 1) % 2] {
            x = x + y;
            y = x ^ ((y << rotation) | (y >> (32 - rotation)));
        }
        x = x + keys[injection % 3];
        y = y + (keys[(injection + 1) % 3] + injection as i64);
    }
    [x, y]
}

/// Philox 4×32 with 10 rounds.
pub(crate) fn philox<'b>(mut key: [Val<'b>; 2], mut x: [Val<'b>; 4]) -> [Val<'b>; 4] {
    let product = |x: Val<'b>, factor: i64| (x.binary(Binary::MulHighUnsigned, factor), x * factor);
    for _ in 0..10 {
        let (first, second) = (product(x[0], 0xd251_1f53), product(x[2], 0xcd9e_8d57));
        x = [
            second.0 ^ x[1] ^ key[0],
            second.1,
            first.0 ^ x[3] ^ key[1],
            first.1,
        ];
        key = [key[0] + 0x9e37_79b9, key[1] + 0xbb67_ae85];
    }
    x
}
