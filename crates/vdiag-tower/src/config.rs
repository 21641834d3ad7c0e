//! Checked values from a model's `config.json`, or from a GGUF file's metadata.

use serde_json::Value;
use vdiag_numerics::Activation;

use crate::Error;
use crate::layers::Epsilon;

/// Far above any real tower's sizes, and small enough that their products cannot wrap.
pub(crate) const MAX_SIZE: u64 = u16::MAX as u64;

/// Keys are paths with dots, or in GGUF names with dots. A key that is missing or null has transformers' default.
#[derive(Clone, Copy)]
pub(crate) struct Config<'a>(pub(crate) &'a Value);

impl Config<'_> {
    fn get<T>(self, key: &str, default: T, expected: &str, read: impl Fn(&Value) -> Option<T>) -> Result<T, Error> {
        match self.0.get(key).unwrap_or_else(|| key.split('.').fold(self.0, |value, part| &value[part])) {
            Value::Null => Ok(default),
            value => read(value).ok_or_else(|| Error::Config(format!("{key} is {value}, and must be {expected}"))),
        }
    }

    pub(crate) fn size(self, key: &str, default: usize) -> Result<usize, Error> {
        let read =
            |value: &Value| value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size)).map(|size| size as usize);
        self.get(key, default, &format!("a whole number from 1 to {MAX_SIZE}"), read)
    }

    pub(crate) fn whole(self, key: &str, default: i64) -> Result<i64, Error> {
        self.get(key, default, "one whole number", Value::as_i64)
    }

    pub(crate) fn flag(self, key: &str) -> Result<bool, Error> {
        self.get(key, false, "true or false", Value::as_bool)
    }

    /// Refuses any other value than the one that is built.
    pub(crate) fn require(self, key: &str, only: &str) -> Result<(), Error> {
        match self.get(key, only.into(), "text", |value| value.as_str().map(String::from))? {
            text if text == only => Ok(()),
            text => Err(Error::Unsupported(format!("{key} is {text:?}, not {only:?}"))),
        }
    }

    pub(crate) fn positive(self, key: &str, default: f32) -> Result<f32, Error> {
        let read = |value: &Value| value.as_f64().map(|x| x as f32).filter(|x| x.is_finite() && *x > 0.0);
        self.get(key, default, "a positive number", read)
    }

    pub(crate) fn epsilon(self, key: &'static str, default: f32) -> Result<Epsilon, Error> {
        Ok(Epsilon { value: self.positive(key, default)?, key: Some(key) })
    }

    pub(crate) fn indexes(self, key: &str, default: &[usize]) -> Result<Vec<usize>, Error> {
        self.get(key, default.to_vec(), "a list of block numbers", |value| serde_json::from_value(value.clone()).ok())
    }

    pub(crate) fn activation(self, key: &str, default: Activation) -> Result<Activation, Error> {
        self.get(key, default, "silu, gelu, gelu_pytorch_tanh or quick_gelu", |value| match value.as_str()? {
            "silu" | "swish" => Some(Activation::Silu),
            "gelu" => Some(Activation::Gelu),
            "gelu_pytorch_tanh" | "gelu_new" => Some(Activation::GeluTanh),
            "quick_gelu" => Some(Activation::QuickGelu),
            _ => None,
        })
    }
}

/// `whole / part`, which must leave nothing over. `what` says in words what is divided.
pub(crate) fn divide(whole: usize, part: usize, what: &str) -> Result<usize, Error> {
    match whole.is_multiple_of(part) {
        true => Ok(whole / part),
        false => Err(Error::Config(format!("{what} ({whole}) is not a multiple of {part}"))),
    }
}
