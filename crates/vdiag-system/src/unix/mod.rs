pub(crate) mod channel;
mod descendants;
pub(crate) mod family;
pub(crate) mod files;
pub(crate) mod machine;
mod process_list;
mod watchdog;
