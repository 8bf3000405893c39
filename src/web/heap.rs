//! `/debug/pprof/heap`: what the process's memory holds, in the format of `go tool pprof`.
//!
//! Rust has no profiler built in, so this is no sample of allocations. It has one entry for the cache of each
//! resource, which is where memory grows, and one for the rest of the resident memory.

use prost::Message;

use crate::cluster::CacheUsage;

/// The messages of pprof's `profile.proto`, with the fields that are used here. A text is an index into `strings`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    name: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = 1)]
    location_ids: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
}

impl Profile {
    fn add_string(&mut self, text: &str) -> u64 {
        self.strings.push(text.into());
        self.strings.len() as u64 - 1
    }

    /// Adds an entry, as a call stack of one function.
    fn add_entry(&mut self, name: &str, objects: usize, bytes: usize) {
        let name = self.add_string(name);
        let id = self.functions.len() as u64 + 1;
        self.functions.push(Function { id, name });
        self.locations.push(Location { id, lines: vec![Line { function_id: id }] });
        self.samples.push(Sample { location_ids: vec![id], values: vec![objects as u64, bytes as u64] });
    }
}

pub fn profile(caches: &[CacheUsage]) -> Vec<u8> {
    let mut profile = Profile { strings: vec![String::new()], ..Profile::default() };
    for (name, unit) in [("inuse_objects", "count"), ("inuse_space", "bytes")] {
        let sample_type = ValueType { name: profile.add_string(name), unit: profile.add_string(unit) };
        profile.sample_types.push(sample_type);
    }
    for CacheUsage { resource, objects, bytes } in caches {
        profile.add_entry(&format!("cache of {}", resource.hook_key), *objects, *bytes);
    }
    let resident = metrics_process::collector::collect().resident_memory_bytes.unwrap_or_default() as usize;
    profile.add_entry("everything else", 0, resident.saturating_sub(caches.iter().map(|cache| cache.bytes).sum()));
    profile.encode_to_vec()
}
