//! End-to-end tests: the real binary, on files and servers that the tests set up.

mod bad_input;
mod doctor;
mod hub;
mod overflow;
mod pattern;
mod pixels;
mod report;
mod support;
mod towers;
mod weights;
