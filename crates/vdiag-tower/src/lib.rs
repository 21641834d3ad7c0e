//! Vision towers, each written once against a [`Backend`], metered and run under several compute types.
//!
//! ```no_run
//! use vdiag_checkpoint::Hub;
//! use vdiag_tower::{Architecture, Cpu, Model, Options};
//!
//! let image = vdiag_image::ImageFile::read("page.png".as_ref())?.decode()?;
//! let tower = Model::find("HuggingFaceTB/SmolVLM-256M-Instruct", &Hub::from_env())?.load(&mut |_, _| {})?;
//! let run = tower.run(&Cpu::new(Architecture::Ampere, false), &image, &Options::default(), &mut |_| {})?;
//! println!("{:?}", run.image.verdict);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod activation_cache;
mod backend;
mod block;
mod check;
mod compute;
mod config;
mod cpu;
mod engine;
mod error;
mod families;
mod fingerprint;
mod hardware;
mod hottest;
mod lane;
mod layers;
mod layout;
mod loader;
mod metadata;
mod model;
mod names;
mod options;
mod positions;
mod rescaling;
mod run;
mod tower;
mod verdict;
mod weight_cache;
mod wiring;

pub use activation_cache::ActivationCache;
pub use backend::Backend;
pub use compute::{Arithmetic, Compute};
pub use cpu::Cpu;
pub use engine::Engine;
pub use error::Error;
pub use hardware::Architecture;
pub use model::{DEFAULT_MODEL, Model};
pub use options::Options;
pub use rescaling::Rescaling;
pub use run::{Preview, Run};
pub use tower::Tower;
pub use weight_cache::WeightCache;
