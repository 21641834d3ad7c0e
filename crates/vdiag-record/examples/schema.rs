//! Prints docs/reference/result.schema.json: `cargo run -p vdiag-record --features schema --example schema`.

fn main() {
    println!("{:#}", vdiag_record::json_schema().as_value());
}
