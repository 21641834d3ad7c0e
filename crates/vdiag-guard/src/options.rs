use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use vdiag_probe::{ChatImage, ServerConfig};

#[derive(Clone)]
pub struct GuardOptions {
    /// Its `timeouts.reply` is the longest that the server may be silent.
    pub server: ServerConfig,
    pub listen: SocketAddr,
    /// Only records: nothing is held, refused, sent again or reset.
    pub observes: bool,
    /// An image that the model handles well, in place of a red circle.
    pub good: Option<ChatImage>,
    pub resets_per_minute: usize,
    /// The most that saved requests may take, in bytes.
    pub evidence_bytes: u64,
    pub out: PathBuf,
    /// The arguments that repeat the run.
    pub command: Vec<String>,
}

impl GuardOptions {
    pub fn new(out: &Path) -> Self {
        Self {
            server: ServerConfig::default(),
            listen: (Ipv4Addr::LOCALHOST, 11435).into(),
            observes: false,
            good: None,
            resets_per_minute: 30,
            evidence_bytes: 1 << 30,
            out: out.into(),
            command: Vec::new(),
        }
    }
}
