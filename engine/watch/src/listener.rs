//! Receives lines from any number of processes on a private Unix socket.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use thunkscope_capture::private::create_temporary_directory;

const SOCKET_NAME: &str = "socket";
/// The most that is read from one connection in one poll.
const READ_BYTES: u64 = 1 << 20;
/// A longer line is truncated, which makes it malformed.
const MAX_LINE_BYTES: usize = 64 << 20;

pub(crate) enum Message<'a> {
    Line(&'a [u8]),
    Closed,
}

struct Connection {
    id: u32,
    stream: UnixStream,
    /// The start of a line whose end has not arrived.
    partial_line: Vec<u8>,
}

pub(crate) struct Listener {
    directory: TempDir,
    socket: UnixListener,
    connections: Vec<Connection>,
    connection_count: u32,
    read_buffer: Vec<u8>,
}

impl Listener {
    pub fn bind() -> io::Result<Self> {
        // A socket's path is limited to about 100 bytes, which TMPDIR may exceed.
        Self::bind_in(&std::env::temp_dir()).or_else(|_| Self::bind_in(Path::new("/tmp")))
    }

    fn bind_in(parent: &Path) -> io::Result<Self> {
        let directory = create_temporary_directory(parent, "thunkscope-")?;
        let socket = UnixListener::bind(directory.path().join(SOCKET_NAME))?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            directory,
            socket,
            connections: Vec::new(),
            connection_count: 0,
            read_buffer: Vec::new(),
        })
    }

    pub fn get_path(&self) -> PathBuf {
        self.directory.path().join(SOCKET_NAME)
    }

    /// Waits up to `timeout` for input, and passes each message to `receive` with the id of its
    /// connection. Returns whether any data arrived.
    pub fn poll(&mut self, timeout: Duration, mut receive: impl FnMut(u32, Message)) -> bool {
        self.wait_for_input(timeout);
        while let Ok((stream, _)) = self.socket.accept() {
            if stream.set_nonblocking(true).is_ok() {
                self.connections.push(Connection {
                    id: self.connection_count,
                    stream,
                    partial_line: Vec::new(),
                });
                self.connection_count += 1;
            }
        }
        let mut has_data = false;
        self.connections.retain_mut(|connection| {
            let buffer = &mut self.read_buffer;
            buffer.clear();
            let is_open = match (&connection.stream).take(READ_BYTES).read_to_end(buffer) {
                Ok(byte_count) => byte_count as u64 == READ_BYTES,
                Err(error) => error.kind() == ErrorKind::WouldBlock,
            };
            has_data |= !buffer.is_empty();
            connection.split_lines(buffer, &mut receive);
            // A line that a crash left incomplete is dropped.
            if !is_open {
                receive(connection.id, Message::Closed);
            }
            is_open
        });
        has_data
    }

    fn wait_for_input(&self, timeout: Duration) {
        let streams = self.connections.iter().map(|it| it.stream.as_raw_fd());
        let mut descriptors: Vec<_> = (streams.chain([self.socket.as_raw_fd()]))
            .map(|fd| libc::pollfd {
                fd,
                events: libc::POLLIN,
                revents: 0,
            })
            .collect();
        let (count, timeout_ms) = (descriptors.len() as _, timeout.as_millis() as _);
        // SAFETY: `descriptors` has `count` elements. An error, such as EINTR, only ends the wait early.
        unsafe { libc::poll(descriptors.as_mut_ptr(), count, timeout_ms) };
    }
}

impl Connection {
    fn split_lines(&mut self, data: &[u8], receive: &mut impl FnMut(u32, Message)) {
        for segment in data.split_inclusive(|&byte| byte == b'\n') {
            if self.partial_line.len() < MAX_LINE_BYTES {
                self.partial_line.extend_from_slice(segment);
            }
            if segment.ends_with(b"\n") {
                receive(self.id, Message::Line(&self.partial_line));
                self.partial_line.clear();
            }
        }
    }
}
