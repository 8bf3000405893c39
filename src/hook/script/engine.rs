//! Runs one call in a new QuickJS runtime, so that nothing carries over to the next.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use rquickjs::promise::MaybePromise;
use rquickjs::{Ctx, Error, Function, Runtime, Value};

use super::console::{self, Console};
use super::errors::{UnhandledRejections, failure_of_error};
use super::imports::{Imports, declare};
use super::program::Program;
use super::wire::{Failure, Job, Outcome, Task};
use super::{library, reply, request};

/// A call may use this much memory, and a multiple of its request's size on top, since the request becomes objects.
const BASE_MEMORY_BYTES: usize = 64 << 20;
const MEMORY_PER_REQUEST_BYTE: usize = 16;
const STACK_BYTES: usize = 1 << 20;
/// The message of the error that QuickJS throws at the memory limit.
const OUT_OF_MEMORY: &str = "InternalError: out of memory";
/// In an error of `JSON.parse`, this text comes before the word that it stopped at. That word may be a part of a
/// Secret's value, which masking would not find, so the message is cut here.
const QUOTED_TOKEN: &str = "unexpected token: ";

/// Returns how the call went, and the reply as JSON if it went well.
pub fn run(program: &Rc<Program>, job: &Job, request: &[u8]) -> (Outcome, String) {
    let console = Rc::new(Console::default());
    let mut result = run_limited(program, job, request, &console);

    // The sync cannot mask a token that the script has only just made.
    let tokens = library::take_tokens();
    let mut lines = console.take_lines();
    for text in lines.iter_mut().chain(result.as_mut().err().map(|failure| &mut failure.message)) {
        *text = tokens.mask(text).into_owned();
    }
    match result {
        Ok(reply) => (Outcome { console: lines, failure: None }, reply),
        Err(failure) => (Outcome { console: lines, failure: Some(failure) }, String::new()),
    }
}

/// Sets up a runtime with the limits, and words the failure if one of them is met.
fn run_limited(program: &Rc<Program>, job: &Job, request: &[u8], console: &Rc<Console>) -> Result<String, Failure> {
    let cannot_start = |error: Error| Failure::new(format!("cannot start QuickJS: {error}"));
    let runtime = Runtime::new().map_err(cannot_start)?;
    let memory_limit = BASE_MEMORY_BYTES + MEMORY_PER_REQUEST_BYTE * request.len();
    runtime.set_memory_limit(memory_limit);
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_loader(Imports(program.clone()), Imports(program.clone()));
    let was_interrupted = interrupt_on_timeout(&runtime, job);
    let rejections = UnhandledRejections::track(&runtime);

    let result = program.globals.context(&runtime).map_err(cannot_start)?.with(|ctx| {
        let reply = console::install(&ctx, job.keeps_console.then(|| console.clone()))
            .and_then(|()| load_and_call(&ctx, program, job, request, &rejections));
        reply.unwrap_or_else(|error| Err(failure_of_error(&ctx, error)))
    });
    match result {
        // An async function turns even the interruption into a rejected promise, which the script could ignore.
        result if was_interrupted.get() => {
            Err(Failure { stack: result.err().map(|it| it.stack).unwrap_or_default(), ..Failure::timeout(job.timeout) })
        }
        Err(failure)
            if job.task == Task::Call
                && let Some(start) = failure.message.find(QUOTED_TOKEN) =>
        {
            Err(Failure { message: format!("{}unexpected token", &failure.message[..start]), ..failure })
        }
        Err(failure) if failure.message == OUT_OF_MEMORY => {
            Err(Failure { message: format!("it needs more than its {} MiB of memory", memory_limit >> 20), ..failure })
        }
        result => result,
    }
}

fn interrupt_on_timeout(runtime: &Runtime, job: &Job) -> Rc<Cell<bool>> {
    let was_interrupted = Rc::new(Cell::new(false));
    let flag = was_interrupted.clone();
    let started = Instant::now();
    let timeout = job.timeout;
    runtime.set_interrupt_handler(Some(Box::new(move || {
        flag.set(started.elapsed() > timeout);
        flag.get()
    })));
    was_interrupted
}

/// Loads the modules, calls the function, and returns its reply as JSON.
///
/// The outer error is an exception in JavaScript. The inner one is a slip that the script did not notice.
fn load_and_call<'js>(
    ctx: &Ctx<'js>,
    program: &Program,
    job: &Job,
    request: &[u8],
    rejections: &UnhandledRejections,
) -> rquickjs::Result<Result<String, Failure>> {
    let Job { function: name, task, .. } = job;
    let (module, loaded) = declare(ctx, program, &program.entry)?.eval()?;
    loaded.finish::<()>()?;
    let Ok(Some(function)) = module.get::<_, Option<Function>>(name) else {
        let entry = &program.entry;
        return Ok(Err(Failure::new(format!(
            "{entry} exports no function {name}: write `export function {name}(request)`"
        ))));
    };
    if *task == Task::Check {
        return Ok(Ok(String::new()));
    }

    let request = request::read(ctx, request)?;
    let required_list = if name == "customize" { None } else { request.required_list };
    let returned: Value = function.call::<_, MaybePromise>((request.argument,))?.finish()?;
    // A promise that nobody waits for may still add a child to the reply, or fail to.
    if let Err(error) = ctx.drain_jobs() {
        return Err(ctx.throw(error.into_value(ctx)?));
    }
    if let Some(failure) = rejections.failure() {
        return Ok(Err(failure));
    }
    Ok(reply::to_json(ctx, returned, required_list)?.map_err(|slip| Failure::new(format!("{name} {slip}"))))
}
