//! The part of a folder that one scan takes.

use std::str::FromStr;

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(super) number: u32,
    pub(super) count: u32,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };
    const MOST: u32 = vdiag_record::Scan::MOST_SHARDS;

    /// It goes by the name alone, so that machines agree however their folders are ordered or mounted.
    pub(super) fn has(self, name: &str) -> bool {
        digest(name) % u128::from(self.count) == u128::from(self.number - 1)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(a, b)| a.trim().parse().ok().zip(b.trim().parse().ok()));
        let shard = numbers.map(|(number, count)| Self { number, count });
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.number) && shard.count <= Self::MOST)
            .ok_or("write it as I/N, where I counts from 1 to N, as in 3/16")
    }
}

pub(super) fn digest(name: &str) -> u128 {
    u128::from_le_bytes(Sha256::digest(name)[..16].try_into().expect("the digest is longer"))
}
