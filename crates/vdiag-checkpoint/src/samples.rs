//! Stored bytes for tests.

use half::{bf16, f16};

use crate::Stored;

/// SplitMix64, from its seed.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub(crate) fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.next() as u8).collect()
    }
}

pub(crate) fn judged_types() -> impl Iterator<Item = Stored> {
    Stored::ALL.iter().copied().filter(|stored| !stored.is_integer())
}

/// Weights of an ordinary size. Those of a quantized type are random blocks that widen to such.
pub(crate) fn healthy(stored: Stored, values: usize, random: &mut Random) -> Vec<u8> {
    let mut block = || loop {
        let weight = random.next() as i16 as f32 / 1e5;
        let mut bytes = match stored {
            Stored::F32 => weight.to_le_bytes().into(),
            Stored::F16 => f16::from_f32(weight).to_le_bytes().into(),
            Stored::Bf16 => bf16::from_f32(weight).to_le_bytes().into(),
            _ => random.bytes(stored.bytes(stored.block_values())),
        };
        if stored == Stored::Nvfp4 {
            bytes[..4].iter_mut().for_each(|scale| *scale &= 0x7F);
        }
        let mut widened = vec![0.0; stored.block_values()];
        stored.widen(&bytes, &mut widened);
        if widened.iter().all(|value| value.abs() < 1.0) && widened.iter().any(|value| value.abs() > 0.01) {
            return bytes;
        }
    };
    let blocks: Vec<Vec<u8>> = (0..61).map(|_| block()).collect();
    blocks.iter().cycle().take(values / stored.block_values()).flatten().copied().collect()
}
