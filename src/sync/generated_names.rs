//! Names the children that a reply gives only a `generateName`.
//!
//! The API server could make up the name, but then a ledger could not list the child beforehand, server-side apply
//! could not create it, and after a lost reply nobody would know what to look for. So the name is made here, in the
//! server's form, and is sent beside the `generateName`.

use std::collections::HashMap;

use super::error::Result;
use super::observe::reader::Reader;
use crate::api::protocol::Child;
use crate::object::{Key, fingerprint};
use crate::plan::parent::ParentContext;

/// As in the API server: no vowels, so that no word comes of it, and a whole name of 63 characters at most.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
pub const SUFFIX_LENGTH: usize = 5;
const LONGEST_PREFIX: usize = 63 - SUFFIX_LENGTH;

/// Gives each nameless child a name that no cached object has.
///
/// The same `seed` gives the same names, so that a child that cannot be created yet is reported under one name.
pub(super) fn assign(reader: &Reader, parent: &ParentContext, children: &mut [Child], seed: u64) -> Result<()> {
    let mut attempts = HashMap::<_, u32>::new();
    for Child { head, has_generated_name, .. } in
        children.iter_mut().filter(|child| child.head.metadata.name.as_deref().is_none_or(str::is_empty))
    {
        let Some(prefix) = head.metadata.generate_name.as_deref().filter(|prefix| !prefix.is_empty()) else { continue };
        let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)];
        let namespace = head.metadata.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or(parent.namespace());
        let caches = reader.targets.workload.children.iter().filter(|cache| cache.resource.kind == head.kind);
        let attempt = attempts.entry(fingerprint(prefix)).or_default();
        let name = 'search: loop {
            *attempt += 1;
            let name = with_suffix(prefix, fingerprint((seed, parent.uid(), prefix, *attempt)));
            for cache in caches.clone() {
                if cache.get(&Key::new(if cache.resource.namespaced { namespace } else { "" }, &name))?.is_some() {
                    continue 'search;
                }
            }
            break name;
        };
        head.metadata.name = Some(name);
        *has_generated_name = true;
    }
    Ok(())
}

fn with_suffix(prefix: &str, mut number: u64) -> String {
    let base = ALPHABET.len() as u64;
    let mut name = prefix.to_owned();
    for _ in 0..SUFFIX_LENGTH {
        name.push(ALPHABET[(number % base) as usize].into());
        number /= base;
    }
    name
}
