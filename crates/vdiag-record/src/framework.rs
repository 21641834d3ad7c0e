//! The library that a server computes with. It decides which tracer sees it, and which remedies apply.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Framework {
    #[default]
    Ggml,
    Pytorch,
    Mlx,
}

impl Framework {
    pub fn is_ggml(&self) -> bool {
        *self == Self::Ggml
    }
}
