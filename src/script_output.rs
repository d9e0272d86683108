//! Keeps a script's output in a temporary file while the terminal dashboard is shown.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Seek, Write};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use thunkscope_traces::ScriptConsole;

/// Bounds the wait for the end of the output, since a process may outlive the command.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const STDOUT_INDEX: u8 = 0;

/// Each record is a stream index, a 16-bit length and that many bytes. After an error nothing is written.
type Spool = Mutex<(File, io::Result<()>)>;

pub struct ScriptOutput {
    console: Arc<ScriptConsole>,
    spool: Arc<Spool>,
    /// Disconnects when both pipes have been read to their end.
    readers_finished: Mutex<mpsc::Receiver<()>>,
}

impl ScriptOutput {
    /// Also returns the pipes for standard output and standard error.
    pub fn start() -> io::Result<(Self, [PipeWriter; 2])> {
        let (sender, receiver) = mpsc::channel();
        let output = Self {
            console: Arc::default(),
            spool: Arc::new(Mutex::new((tempfile::tempfile()?, Ok(())))),
            readers_finished: Mutex::new(receiver),
        };
        let start_reader = |stream_index| {
            let (reader, writer) = io::pipe()?;
            let (console, spool) = (output.get_console(), Arc::clone(&output.spool));
            let sender = sender.clone();
            std::thread::Builder::new()
                .name("output".into())
                .spawn(move || {
                    read_pipe(reader, stream_index, &console, &spool);
                    drop(sender);
                })?;
            io::Result::Ok(writer)
        };
        let pipes = [start_reader(STDOUT_INDEX)?, start_reader(1)?];
        Ok((output, pipes))
    }

    pub fn get_console(&self) -> Arc<ScriptConsole> {
        Arc::clone(&self.console)
    }

    /// Writes the output, unchanged, to the streams that the script wrote it to.
    pub fn print(self) -> io::Result<()> {
        let receiver = self.readers_finished.into_inner();
        let _ = (receiver.unwrap_or_else(PoisonError::into_inner)).recv_timeout(DRAIN_TIMEOUT);
        let (file, write_result) = &mut *self.spool.lock().unwrap_or_else(PoisonError::into_inner);
        file.rewind()?;
        let mut reader = BufReader::new(file);
        while !reader.fill_buf()?.is_empty() {
            let mut header = [0; 3];
            reader.read_exact(&mut header)?;
            let mut data = (&mut reader).take(u16::from_le_bytes([header[1], header[2]]).into());
            let stream: &mut dyn Write = match header[0] {
                STDOUT_INDEX => &mut io::stdout(),
                _ => &mut io::stderr(),
            };
            io::copy(&mut data, stream)?;
            stream.flush()?;
        }
        std::mem::replace(write_result, Ok(()))
    }
}

fn read_pipe(mut pipe: PipeReader, stream_index: u8, console: &ScriptConsole, spool: &Spool) {
    let mut buffer = vec![0; u16::MAX.into()];
    loop {
        let data = match pipe.read(&mut buffer) {
            Ok(byte_count @ 1..) => &buffer[..byte_count],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            _ => return,
        };
        console.append_output(data);
        let (file, write_result) = &mut *spool.lock().unwrap_or_else(PoisonError::into_inner);
        if write_result.is_ok() {
            let length = (data.len() as u16).to_le_bytes();
            *write_result = file.write_all(&[&[stream_index], &length[..], data].concat());
        }
    }
}
