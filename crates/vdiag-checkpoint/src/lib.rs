//! Finds a model's checkpoint, in a folder, a GGUF file, Ollama's store or the Hugging Face hub, and reads its
//! vision tensors.
//!
//! The settings come first, so that the caller can choose tensors before any are downloaded.

mod check;
mod checkpoint;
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
#[cfg(test)]
mod samples;
mod shard;
mod source;
mod stored;
mod tensor;
mod tensors;
mod text;
mod whole_file;

pub use check::check_files;
pub use checkpoint::Checkpoint;
pub use draft::Draft;
pub use error::{Error, HubError};
pub use file_hash::file_sha256;
pub use home::expand_home;
pub use hub::Hub;
pub use ollama::{ModelEdit, Modelfile, OllamaModel};
pub use stored::Stored;
pub use tensor::Tensor;
pub use tensors::Tensors;
pub use text::{read_text, stream_text};
pub use whole_file::{free_name, temporary_in, write_whole};
