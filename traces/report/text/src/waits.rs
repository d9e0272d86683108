//! What a wait is for. The engine's deadlock errors and the hang findings both use these phrases.

use thunkscope_model::{ProgramInfo, QueueId, ThunkId, ThunkKind};
use thunkscope_recorder::{DeviceState, LiveState, QueueWaitOutlook, Wait, WaitCause};

use crate::{format_count, format_list, format_plural, format_thunk};

/// Describes what `wait`, one of `device`'s in `state`, is for. Also returns whether that state alone
/// proves that the wait cannot end.
pub fn describe_wait(
    program: &ProgramInfo,
    state: &LiveState,
    device: &DeviceState,
    wait: &Wait,
) -> (String, bool) {
    let queue_state = |queue: QueueId| device.queues.get(queue).cloned().unwrap_or_default();
    let lacks_endpoint = wait
        .cause
        .predict_queue_wait(|queue| queue_state(queue).host_endpoint_count)
        == Some(QueueWaitOutlook::NeverEnds);
    match &wait.cause {
        WaitCause::EmptyQueue { queue } => {
            let queue = queue_state(*queue);
            let fed = format_plural(queue.enqueued as f64, "transfer");
            let callback = (wait.thunk.and_then(|thunk| program.thunks.get(thunk)))
                .filter(|thunk| thunk.kind == ThunkKind::HostCallback);
            let purpose = callback.map_or_default(|thunk| {
                format!(", the results of its host callback {}", thunk.operation)
            });
            let producer = match queue.host_endpoint_count {
                0 if queue.enqueued == 0 => "nothing was fed, and no producer is left".into(),
                0 => format!("no producer is left after {fed}"),
                _ => format!("its producer is still there and has sent {fed}"),
            };
            (
                format!(
                    "transfer {} on the empty infeed queue{purpose}; {producer}",
                    queue.dequeued
                ),
                lacks_endpoint,
            )
        }
        WaitCause::FullQueue { queue } => {
            let queue = queue_state(*queue);
            let consumer = match queue.host_endpoint_count {
                0 => "it has no consumer, so it is being drained".into(),
                _ => format!(
                    "its consumer is still there and has taken {}",
                    format_count(queue.dequeued)
                ),
            };
            let held = format_plural(queue.depth.into(), "transfer");
            (
                format!("room in the outfeed queue, which holds {held}; {consumer}"),
                lacks_endpoint,
            )
        }
        WaitCause::Stream => {
            let holders = device.streams.iter().take(4).map(|held| match held.thunk {
                Some(thunk) => format_thunk(program, thunk),
                None => format!("the {:?} stream", held.borrow.purpose).to_lowercase(),
            });
            let stream_count = format_plural(device.streams.len() as f64, "stream");
            (
                format!(
                    "a stream; the limit allows {stream_count}, held by {}",
                    format_list(holders)
                ),
                false,
            )
        }
        WaitCause::Ranks { arrived, missing } => {
            let others: Vec<_> = missing
                .iter()
                .map(|&rank| (rank, get_rank_location(program, state, rank)))
                .collect();
            let mut locations = Vec::new();
            for group in others.chunk_by(|a, b| a.1 == b.1).take(4) {
                let group_ranks: Vec<u16> = group.iter().map(|(rank, _)| *rank).collect();
                let (location, is_plural) = (&group[0].1, group.len() > 1);
                let location = match location {
                    Some(location) => {
                        format!("{} in {location}", if is_plural { "are" } else { "is" })
                    }
                    None => format!("{} finished", if is_plural { "have" } else { "has" }),
                };
                locations.push(format!("{} {location}", format_ranks(&group_ranks)));
            }
            let is_deadlocked = others.iter().any(|(_, location)| location.is_none());
            (
                format!(
                    "other ranks: {} arrived, but {}",
                    format_ranks(arrived),
                    format_list(locations)
                ),
                is_deadlocked,
            )
        }
        WaitCause::Async { start } => (
            format!("the work that {} began", format_thunk(program, *start)),
            false,
        ),
    }
}

/// The thunk that `rank` is in, or `None` if it has finished.
fn get_rank_location(program: &ProgramInfo, state: &LiveState, rank: u16) -> Option<String> {
    let device = state.devices.get(usize::from(rank))?;
    let is_done = |&id: &ThunkId| {
        program
            .thunks
            .get(id)
            .is_some_and(|t| t.kind == ThunkKind::AsyncDone)
    };
    let waiting = device
        .waits
        .iter()
        .filter_map(|wait| wait.thunk)
        .min_by_key(is_done);
    let location = waiting.or(device.open.last().map(|&(thunk, _)| thunk));
    location.map(|thunk| format_thunk(program, thunk))
}

fn format_ranks(ranks: &[u16]) -> String {
    match ranks {
        [rank] => format!("rank {rank}"),
        [first, .., last] if ranks.len() > 8 => {
            format!("{} ranks between {first} and {last}", ranks.len())
        }
        _ => format!("ranks {}", format_list(ranks)),
    }
}

#[cfg(test)]
mod tests {
    use thunkscope_model::{INFEED, OUTFEED, index_vec};
    use thunkscope_recorder::QueueState;

    use super::*;

    #[test]
    fn without_a_host_endpoint_only_an_empty_infeed_is_a_deadlock() {
        let device = DeviceState {
            queues: index_vec![QueueState::default(); 2],
            ..DeviceState::default()
        };
        let is_deadlocked = |cause| {
            let wait = Wait {
                thunk: None,
                since: 0,
                cause,
            };
            describe_wait(
                &ProgramInfo::default(),
                &LiveState::default(),
                &device,
                &wait,
            )
            .1
        };
        assert!(is_deadlocked(WaitCause::EmptyQueue { queue: INFEED }));
        assert!(!is_deadlocked(WaitCause::FullQueue { queue: OUTFEED }));
    }
}
