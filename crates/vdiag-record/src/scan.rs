//! The result of screening a folder of images. Its size does not grow with their number.

use serde::{Deserialize, Serialize};

use crate::{Origin, PredictingTower, Risk, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    #[serde(flatten)]
    pub origin: Origin,
    pub folder: String,
    pub tower: PredictingTower,
    /// A hash of the folder's last name, the weights and every setting that bears on a verdict.
    pub key: String,
    /// Into how many shards the folder was split.
    pub shard_count: u32,
    /// The shards that this result holds, from 1.
    pub shards: Vec<u32>,
    /// Those of them that did not come to their end.
    pub unfinished: Vec<u32>,
    pub counts: Counts,
    /// How many images peak in each tenth of the ceiling. The last holds all from 1.5 up.
    pub histogram: [u64; 16],
    /// The images most at risk, the worst first.
    pub worst: Vec<Scanned>,
    /// The first of the images that got no verdict.
    pub unreadable: Vec<Scanned>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub safe: u64,
    pub marginal: u64,
    pub overflows: u64,
    /// Unreadable images, and those that the tower could not judge.
    pub not_measured: u64,
    /// Files that are no images.
    pub passed_over: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scanned {
    /// Relative to the folder.
    pub path: String,
    pub sha256: Option<String>,
    pub size: Option<[u32; 2]>,
    #[serde(flatten)]
    pub risk: Risk,
    /// Why it has no verdict.
    pub error: Option<String>,
    /// A small JPEG, in base64.
    pub preview: Option<String>,
}

impl Scan {
    const MOST_LISTED: usize = 100;
    /// So many of the worst images have a preview.
    pub const PICTURED: usize = 6;
    pub const MOST_SHARDS: u32 = 100_000;

    /// Whether its counts can be added up, and its shards listed.
    pub(crate) fn is_plausible(&self) -> bool {
        let Counts { safe, marginal, overflows, not_measured, passed_over } = self.counts;
        let mut counts = [safe, marginal, overflows, not_measured, passed_over].into_iter().chain(self.histogram);
        self.shard_count <= Self::MOST_SHARDS && counts.all(|count| count < 1 << 40)
    }

    pub fn add(&mut self, image: Scanned) {
        *match image.risk.verdict {
            Some(Verdict::Safe) => &mut self.counts.safe,
            Some(Verdict::Marginal) => &mut self.counts.marginal,
            Some(Verdict::Overflows) => &mut self.counts.overflows,
            None => &mut self.counts.not_measured,
        } += 1;
        if let (Some(_), Some(share)) = (image.risk.verdict, image.risk.share) {
            // `min` puts NaN in the last bin.
            self.histogram[(share.0 * 10.0).min(15.0) as usize] += 1;
        }
        self.list(image);
    }

    fn list(&mut self, image: Scanned) {
        let list = if image.risk.verdict.is_some() { &mut self.worst } else { &mut self.unreadable };
        let is_ahead = |other: &Scanned| (image.risk.rank(), &other.path) < (other.risk.rank(), &image.path);
        list.insert(list.partition_point(is_ahead), image);
        list.truncate(Self::MOST_LISTED);
    }

    /// Takes in other shards of the same scan. It says why, if they are not that.
    pub fn merge(&mut self, other: Self) -> Result<(), String> {
        if (&self.key, self.shard_count) != (&other.key, other.shard_count) {
            return Err("it had another folder or model, other settings or another number of shards".into());
        }
        if let Some(twice) = other.shards.iter().find(|shard| self.shards.contains(shard)) {
            return Err(format!("shard {twice}/{} is given twice", self.shard_count));
        }
        self.shards.extend(other.shards);
        self.shards.sort_unstable();
        self.unfinished.extend(other.unfinished);
        self.counts.safe += other.counts.safe;
        self.counts.marginal += other.counts.marginal;
        self.counts.overflows += other.counts.overflows;
        self.counts.not_measured += other.counts.not_measured;
        self.counts.passed_over += other.counts.passed_over;
        self.histogram.iter_mut().zip(other.histogram).for_each(|(own, others)| *own += others);
        other.worst.into_iter().chain(other.unreadable).for_each(|image| self.list(image));
        Ok(())
    }

    pub fn missing_shards(&self) -> impl Iterator<Item = u32> {
        (1..=self.shard_count).filter(|shard| !self.shards.contains(shard))
    }
}
