//! Signals a command and its descendants.
//!
//! They share this process's group, so that they can use the terminal. So they are found by ancestry.

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

pub(crate) struct ProcessTree {
    /// With each id, the process's start time, which detects the reuse of the id.
    members: Vec<(Pid, u64)>,
}

fn list_processes() -> Option<System> {
    let mut system = System::new().ok()?;
    let refresh_kind = ProcessRefreshKind::nothing().without_tasks();
    let _ = system.refresh_processes_specifics(ProcessesToUpdate::All, true, refresh_kind);
    Some(system)
}

impl ProcessTree {
    /// `root_id` must be a child of this process that has not been reaped.
    pub fn from_root(root_id: u32) -> Self {
        let root_id = Pid::from_u32(root_id);
        let start_time = list_processes().and_then(|it| Some(it.process(root_id)?.start_time()));
        Self {
            members: Vec::from_iter(start_time.map(|time| (root_id, time))),
        }
    }

    /// Removes the members that have ended and adds new descendants. Returns the ids of all members.
    pub fn refresh(&mut self) -> Vec<u32> {
        let Some(system) = list_processes() else {
            return Vec::new();
        };
        let is_running = |process: &&Process| process.status() != ProcessStatus::Zombie;
        self.members.retain(|&(id, start_time)| {
            (system.process(id).filter(is_running)).is_some_and(|it| it.start_time() == start_time)
        });
        let mut index = 0;
        while let Some(&(parent_id, _)) = self.members.get(index) {
            for process in system.processes().values().filter(is_running) {
                let member = (process.pid(), process.start_time());
                if process.parent() == Some(parent_id) && !self.members.contains(&member) {
                    self.members.push(member);
                }
            }
            index += 1;
        }
        self.members.iter().map(|(id, _)| id.as_u32()).collect()
    }
}

pub(crate) fn send_signal(process_id: u32, signal: libc::c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(process_id as libc::pid_t, signal) };
}
