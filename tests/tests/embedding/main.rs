//! What another program relies on: the example in `examples/embed`, and the JSON Schemas.

mod example;
mod schemas;

use std::path::Path;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
