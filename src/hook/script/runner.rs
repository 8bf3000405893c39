//! The main loop of a runner: it reads calls on stdin, and writes their results to stdout.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::alarm;

use super::engine;
use super::program::Program;
use super::wire::{self, Job, LENGTH_BYTES};

/// The only argument of a runner. It is no command for users, so the help does not list it.
pub const ARGUMENT: &str = "script-runner";

/// Boathook kills a runner that overruns its timeout. If Boathook itself was killed, the runner ends so much later.
const ORPHAN_GRACE_SECONDS: u64 = 5;

/// Returns when Boathook closes the pipe.
pub fn run() -> Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, std::io::stdin().lock());
    // Rust's own stdout would split a message at its last line break.
    let mut output = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    // From here on, the process can open no file and no socket. Its memory may hold Secrets, so it dumps no core.
    setrlimit(Resource::RLIMIT_NOFILE, 0, 0)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    output.write_all(&wire::encode(&[b""]))?;

    let mut program = Rc::new(Program::default());
    while !input.fill_buf()?.is_empty() {
        let [job, new_program, request] = read_message(&mut input)?;
        let job: Job = serde_json::from_slice(&job)?;
        if !new_program.is_empty() {
            program = serde_json::from_slice(&new_program)?;
        }
        alarm::set((job.timeout.as_secs() + ORPHAN_GRACE_SECONDS).try_into().unwrap_or(u32::MAX));
        let (outcome, reply) = engine::run(&program, &job, request);
        alarm::cancel();
        output.write_all(&wire::encode(&[&serde_json::to_vec(&outcome)?, reply.as_bytes()]))?;
    }
    Ok(())
}

fn read_message<const PARTS: usize>(input: &mut impl Read) -> Result<[Vec<u8>; PARTS]> {
    let mut header = [[0; LENGTH_BYTES]; PARTS];
    input.read_exact(header.as_flattened_mut())?;
    let mut parts = wire::lengths(header).map(|length| vec![0; length]);
    for part in &mut parts {
        input.read_exact(part)?;
    }
    Ok(parts)
}
