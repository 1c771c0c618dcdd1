//! What the embedded eBPF objects have in common.

use std::sync::{Mutex, Once};

use libbpf_rs::{Link, Map, MapCore, Object, PrintLevel};

use crate::channel::Result;

/// libbpf's warnings during the latest load, with the verifier's log if it refused a program.
static WARNINGS: Mutex<String> = Mutex::new(String::new());

/// Adds the end of libbpf's warnings to an error of `load`.
pub fn explained<T>(what: &str, load: impl FnOnce() -> libbpf_rs::Result<T>) -> Result<T> {
    static CAPTURE: Once = Once::new();
    CAPTURE.call_once(|| {
        let keep = |_, text: String| WARNINGS.lock().unwrap().push_str(&text);
        libbpf_rs::set_print(Some((PrintLevel::Warn, keep)));
    });
    WARNINGS.lock().unwrap().clear();
    load().map_err(|error| {
        let warnings = WARNINGS.lock().unwrap();
        let lines: Vec<_> = warnings.lines().collect();
        let last = lines[lines.len().saturating_sub(12)..].join("\n");
        format!("the kernel refused the eBPF {what}: {error:#}\n{last}")
    })
}

pub fn map<'a>(object: &'a Object, name: &str) -> Map<'a> {
    let found = object.maps().find(|map| map.name() == name);
    found.expect("the embedded object has this map")
}

/// Its programs run until the links are dropped, or the process ends.
pub fn attach(object: &Object, is_chosen: impl Fn(&str) -> bool) -> libbpf_rs::Result<Vec<Link>> {
    object
        .progs_mut()
        .filter(|program| program.autoload() && is_chosen(&program.name().to_string_lossy()))
        .filter(|program| !program.section().as_encoded_bytes().starts_with(b"iter/"))
        .map(|program| program.attach())
        .collect()
}
