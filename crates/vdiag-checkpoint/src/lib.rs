//! Finds a model's checkpoint, in a folder, a GGUF file, Ollama's store or the Hugging Face hub, and reads its
//! vision tensors.
//!
//! The settings come first, so that the caller can choose tensors before any are downloaded.
//!
//! ```no_run
//! use vdiag_checkpoint::{Checkpoint, Hub};
//!
//! let checkpoint = Checkpoint::find("HuggingFaceTB/SmolVLM-256M-Instruct", &Hub::from_env())?;
//! assert_eq!(checkpoint.config()["model_type"], "idefics3");
//! let tensors = checkpoint.tensors(&["vision_model."], &mut |_fetched, _total| {})?;
//! let weight = tensors.get("vision_model.post_layernorm.weight", &[768])?.read()?;
//! # Ok::<(), vdiag_checkpoint::Error>(())
//! ```

mod checkpoint;
mod compat;
mod draft;
mod error;
mod file_hash;
mod folder;
mod gguf;
mod header;
mod home;
mod hub;
mod known_hashes;
mod lora;
mod ollama;
mod quantized;
mod shard;
mod source;
mod stored;
mod tensor;
mod tensors;
mod text;
mod whole_file;

pub use checkpoint::Checkpoint;
pub use draft::Draft;
pub use error::{Error, HubError};
pub use file_hash::file_sha256;
pub use home::expand_home;
pub use hub::Hub;
pub use ollama::Modelfile;
pub use stored::Stored;
pub use tensor::Tensor;
pub use tensors::Tensors;
pub use text::{read_text, stream_text};
pub use whole_file::{temporary_in, write_whole};
