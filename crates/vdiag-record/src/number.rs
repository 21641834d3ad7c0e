//! A float that keeps NaN and infinity through JSON.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Written as a JSON number, or as `"inf"`, `"-inf"` or `"nan"`. NaN equals NaN.
#[derive(Clone, Copy, Debug, Default)]
pub struct Number(pub f32);

impl Number {
    /// As a model's settings are written, such as 10000 or 1e-6.
    pub fn as_a_setting(self) -> String {
        if self.0.abs() < 1e-3 { format!("{:e}", self.0) } else { self.0.to_string() }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || (self.0.is_nan() && other.0.is_nan())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            f32::INFINITY => serializer.serialize_str("inf"),
            f32::NEG_INFINITY => serializer.serialize_str("-inf"),
            value if value.is_nan() => serializer.serialize_str("nan"),
            value => serializer.serialize_f32(value),
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Finite(f32),
            Word(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Finite(value) => Ok(Self(value)),
            Written::Word(word) => match word.as_str() {
                "inf" => Ok(Self(f32::INFINITY)),
                "-inf" => Ok(Self(f32::NEG_INFINITY)),
                "nan" => Ok(Self(f32::NAN)),
                _ => Err(D::Error::custom(format!("{word:?} is not a number"))),
            },
        }
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Number {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Number".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [{ "type": "number" }, { "enum": ["inf", "-inf", "nan"] }] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_numbers_survive_json() {
        let numbers = [0.1, 69120.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN].map(Number);
        let json = serde_json::to_string(&numbers).unwrap();
        assert_eq!(json, r#"[0.1,69120.0,"inf","-inf","nan"]"#);
        assert_eq!(serde_json::from_str::<[Number; 5]>(&json).unwrap(), numbers);
        assert!(serde_json::from_str::<Number>("null").is_err());
    }
}
