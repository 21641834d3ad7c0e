use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    /// For the server to become ready, and again for its model to load.
    pub startup: Duration,
    pub first_token: Duration,
    pub reply: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            startup: Duration::from_secs(300),
            first_token: Duration::from_secs(300),
            reply: Duration::from_secs(600),
        }
    }
}

impl Timeouts {
    /// Such a server compiles its model, and may download it first.
    pub const PYTHON_STARTUP: Duration = Duration::from_secs(1200);

    /// Reads a deadline as users write it.
    pub fn parse_seconds(text: &str) -> Result<Duration, String> {
        let seconds =
            text.trim().trim_end_matches('s').parse().ok().filter(|seconds: &f64| (0.001..=1e6).contains(seconds));
        seconds
            .map(Duration::from_secs_f64)
            .ok_or("it must be a number of seconds, above 0 and at most a million".into())
    }
}
