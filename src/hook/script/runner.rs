//! The main loop of a runner: it reads calls on stdin, and writes their results to stdout.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};

use super::engine;
use super::program::Program;
use super::wire::{self, Job, LENGTH_BYTES};

/// The only argument of a runner. It is no command for users, so the help does not list it.
pub const ARGUMENT: &str = "script-runner";

const PARENT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Returns when Boathook closes the pipe.
pub fn run() -> Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, std::io::stdin().lock());
    // Rust's own stdout would split a message at its last line break.
    let mut output = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    end_with_parent()?;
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
        let (outcome, reply) = engine::run(&program, &job, &request);
        output.write_all(&wire::encode(&[&serde_json::to_vec(&outcome)?, reply.as_bytes()]))?;
    }
    Ok(())
}

/// Ends the process once Boathook has ended. A runner that is busy would not notice that its pipe is closed.
fn end_with_parent() -> Result<()> {
    let parent = parent_id();
    std::thread::Builder::new().spawn(move || {
        while parent_id() == parent {
            std::thread::sleep(PARENT_CHECK_INTERVAL);
        }
        std::process::exit(1)
    })?;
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
