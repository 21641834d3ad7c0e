//! The result of screening a folder of images. Its size does not grow with their number.

use serde::{Deserialize, Serialize};

use crate::{Origin, Outcome, PredictingTower, Reason, Risk, Server, Tracing, Verdict, Warning, Worded};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    /// Set if the images were sent to a server. Then `tower` is empty.
    #[serde(default)]
    pub server: Option<Server>,
    /// Set if that server was traced, so that peaks and verdicts are measured and not predicted.
    #[serde(default)]
    pub tracing: Option<Tracing>,
    /// Servers that vdiag did not start, and that were still failing when it left them.
    #[serde(default)]
    pub left_broken: Vec<Server>,
    #[serde(flatten, with = "crate::worded::warnings")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::warnings::Saved<crate::Warning>"))]
    pub warnings: Vec<Worded<Warning>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Counts {
    pub safe: u64,
    pub marginal: u64,
    pub overflows: u64,
    /// Unreadable images, and those that the tower could not judge.
    pub not_measured: u64,
    /// Files that hold no picture.
    pub passed_over: u64,
    /// Images that a server answered well, and that have no verdict besides.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub healthy: u64,
    /// Images that a server failed on or after, whatever their verdict.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub failed: u64,
    /// Of all the images, those that vdiag rendered from a PDF.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rendered: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Scanned {
    /// Relative to the folder.
    pub path: String,
    pub sha256: Option<String>,
    pub size: Option<[u32; 2]>,
    #[serde(flatten)]
    pub risk: Risk,
    /// Why it has no verdict.
    #[serde(flatten, with = "crate::worded::error")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::error::Saved<String, crate::Reason>"))]
    pub error: Option<Worded<Reason>>,
    /// A small JPEG, in base64.
    pub preview: Option<String>,
    /// Its number in a file with pages. Then `path` ends in it, and `sha256` is that of the whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<usize>,
    /// The resolution at which vdiag rendered it, if it is a page of a PDF.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dpi: Option<f32>,
    /// That of a server's reply, if it was sent to one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// Why it got that outcome.
    #[serde(flatten, with = "crate::worded::reason", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::reason::Saved<String, crate::Reason>"))]
    pub reason: Option<Worded<Reason>>,
    /// Whether a good image failed after it. `None` if none was sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub poisons: Option<bool>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Counts {
    /// All that is or may be an image.
    pub fn images(&self) -> u64 {
        self.safe + self.marginal + self.overflows + self.not_measured + self.healthy + self.failed
    }
}

impl Scanned {
    /// Whether a server failed on it, or after it.
    pub fn has_failed(&self) -> bool {
        self.outcome.is_some_and(|outcome| outcome.is_failure()) || self.poisons == Some(true)
    }

    /// Greater is worse.
    pub fn rank(&self) -> (bool, Option<Verdict>, u32) {
        let (verdict, share) = self.risk.rank();
        (self.has_failed(), verdict, share)
    }

    /// `path` without the number of its page.
    pub fn file(&self) -> &str {
        self.page.and(self.path.rsplit_once('#')).map_or(&self.path, |(file, _)| file)
    }
}

impl Scan {
    const MOST_LISTED: usize = 100;
    /// So many of the worst images have a preview.
    pub const PICTURED: usize = 6;
    pub const MOST_SHARDS: u32 = 100_000;

    /// Whether its counts can be added up, and its shards listed.
    pub(crate) fn is_plausible(&self) -> bool {
        let Counts { safe, marginal, overflows, not_measured, passed_over, healthy, failed, rendered } = self.counts;
        let counts = [safe, marginal, overflows, not_measured, passed_over, healthy, failed, rendered];
        let mut counts = counts.into_iter().chain(self.histogram);
        self.shard_count <= Self::MOST_SHARDS && counts.all(|count| count < 1 << 40)
    }

    pub fn add(&mut self, image: Scanned) {
        self.counts.rendered += u64::from(image.dpi.is_some());
        *match image.risk.verdict {
            _ if image.has_failed() => &mut self.counts.failed,
            None if image.outcome == Some(Outcome::Healthy) => &mut self.counts.healthy,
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
        let list = match image.outcome {
            _ if image.risk.verdict.is_some() || image.has_failed() => &mut self.worst,
            Some(Outcome::Healthy) => return,
            _ => &mut self.unreadable,
        };
        let is_ahead =
            |other: &Scanned| (image.rank(), other.file(), other.page) < (other.rank(), image.file(), image.page);
        list.insert(list.partition_point(is_ahead), image);
        list.truncate(Self::MOST_LISTED);
    }

    /// Takes in other shards of the same scan. It says why, if they are not that.
    pub fn merge(&mut self, other: Self) -> Result<(), String> {
        if (&self.key, self.shard_count) != (&other.key, other.shard_count)
            || self.tower.model.differs_from(&other.tower.model)
        {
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
        self.counts.healthy += other.counts.healthy;
        self.counts.failed += other.counts.failed;
        self.counts.rendered += other.counts.rendered;
        self.left_broken.extend(other.left_broken);
        self.warnings.extend(other.warnings);
        self.warnings.sort_by_key(Worded::to_string);
        self.warnings.dedup_by_key(|warning| warning.to_string());
        self.histogram.iter_mut().zip(other.histogram).for_each(|(own, others)| *own += others);
        other.worst.into_iter().chain(other.unreadable).for_each(|image| self.list(image));
        Ok(())
    }

    /// Whether it found no file that is or may be an image.
    pub fn is_empty(&self) -> bool {
        self.counts.images() == 0
    }

    pub fn missing_shards(&self) -> impl Iterator<Item = u32> {
        (1..=self.shard_count).filter(|shard| !self.shards.contains(shard))
    }
}
