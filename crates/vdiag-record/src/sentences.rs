/// Declares an enum together with the sentence that each variant displays as. A sentence names its variant's fields.
///
/// It gets one more variant, `Other`, for the message of an error that has none of its own.
macro_rules! sentences {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident { $($(#[$mark:meta])* $variant:ident $({ $($field:ident: $type:ty),* })? => $sentence:literal,)* }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(tag = "kind", rename_all = "kebab-case")]
        pub enum $name {
            $($(#[$mark])* $variant $({ $($field: $type),* })?,)*
            Other { text: String },
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                match self {
                    $(Self::$variant $({ $($field),* })? => write!(f, $sentence),)*
                    Self::Other { text } => f.write_str(text),
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self::Other { text }
            }
        }
    };
}

pub(crate) use sentences;
