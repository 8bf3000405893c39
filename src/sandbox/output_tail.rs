//! Passes a process's output on to our stderr, and keeps its end.

use std::io::{self, PipeWriter, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use parking_lot::Mutex;

const KEPT_BYTES: usize = 4096;
/// A process that has ended may have left another behind that holds the pipe open.
const LONGEST_DRAIN: Duration = Duration::from_millis(200);

pub struct OutputTail {
    kept: Arc<Mutex<Vec<u8>>>,
    /// Nothing is sent on this channel. It closes when the copying thread has passed on all output and ended.
    finished: Receiver<()>,
}

impl OutputTail {
    /// Returns the tail, and the pipe for the process to write to.
    pub fn start() -> io::Result<(Self, PipeWriter)> {
        let (mut reader, writer) = io::pipe()?;
        let (finished_sender, finished) = mpsc::channel();
        let tail = Self { kept: Arc::default(), finished };
        let kept = tail.kept.clone();
        std::thread::spawn(move || {
            let _dropped_at_the_end = finished_sender;
            let mut buffer = [0; KEPT_BYTES];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                _ = io::stderr().write_all(&buffer[..length]);
                let mut kept = kept.lock();
                kept.extend(&buffer[..length]);
                let surplus = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..surplus);
            }
        });
        Ok((tail, writer))
    }

    /// Waits for the last output of a process that has ended.
    pub fn drain(&self) {
        _ = self.finished.recv_timeout(LONGEST_DRAIN);
    }

    /// The last whole lines.
    pub fn text(&self) -> String {
        let kept = self.kept.lock();
        let text = String::from_utf8_lossy(&kept);
        let is_cut = kept.len() == KEPT_BYTES;
        (if is_cut { text.split_once('\n').map_or("", |(_, rest)| rest) } else { &text }).trim_end().to_owned()
    }
}

impl Drop for OutputTail {
    fn drop(&mut self) {
        self.drain();
    }
}
