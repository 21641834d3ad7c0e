//! How the name of a variable looks in compiled code that reads it.

/// ggml's libraries also name build options and old variables in their messages. What they look up is a whole C string.
pub(crate) fn must_end_a_string(name: &str) -> bool {
    name.starts_with("GGML_")
}
