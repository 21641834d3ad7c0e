//! Says what a session may do to someone else's server.

use std::fmt;

use vdiag_record::Cure;

/// What the user of a running server must know at once, and not only from the report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Before the first request, to a server that has no reset command and no route to unload its model.
    MayPoison { url: String, cure: Option<Cure> },
    /// The run was stopped, and cannot end yet.
    Healing { url: String },
    /// After that, since the report of a run that was stopped may not say so.
    NotHealed { url: String },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::MayPoison { url, cure: Some(_) } => write!(
                f,
                "A bad request may poison {url} for its other clients too. vdiag then heals it with a long text \
                 request, or with --reset COMMAND if you give one."
            ),
            Self::MayPoison { url, cure: None } => write!(
                f,
                "warning: a bad request may poison {url} for its other clients too, and vdiag has no way to heal it. \
                 Give --reset COMMAND, or be ready to restart it."
            ),
            Self::Healing { url } => write!(f, "Making sure that {url} is left working. Press Ctrl-C to skip that."),
            Self::NotHealed { url } => write!(f, "warning: {url} still fails, and could not be healed. Restart it."),
        }
    }
}
