//! End-to-end tests: the real binary, on files and servers that the tests set up.

mod bad_input;
mod classify;
mod doctor;
mod hub;
#[cfg(unix)]
mod matrix;
mod matrix_file;
mod overflow;
mod pattern;
mod pixels;
mod probe;
mod real_servers;
mod report;
mod support;
mod towers;
mod weights;
