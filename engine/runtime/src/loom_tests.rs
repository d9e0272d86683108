//! The wake-up protocols under every interleaving that loom can find. A lost wake-up shows as a
//! deadlock.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use loom::sync::atomic::{AtomicUsize, Ordering};
use loom::thread::spawn;
use thunkscope_backend::KernelId;
use thunkscope_library::Workers;
use thunkscope_model::ThunkId;
use thunkscope_recorder::{Outcome, Priority, StreamPurpose, Wait, WaitCause};

use crate::execution_control::ExecutionControl;
use crate::pool::WorkerPool;
use crate::queue::TransferQueue;
use crate::rendezvous::{Rendezvous, RendezvousKey};
use crate::transfer::{Completion, QueueEntry};
use crate::waits::{WaitTable, Waiter};
use crate::{StreamPool, StreamRequest};

fn check_model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(test);
}

async fn poll_until<T>(mut poll: impl FnMut(Option<&Waker>) -> Option<T>) -> T {
    poll_fn(|context| poll(Some(context.waker())).map_or(Poll::Pending, Poll::Ready)).await
}

fn wait_until<T>(poll: impl FnMut(Option<&Waker>) -> Option<T>) -> T {
    loom::future::block_on(poll_until(poll))
}

fn enqueue_blocking(queue: &TransferQueue, mut entry: QueueEntry) {
    while queue.try_push(&mut entry, 0).unwrap().is_none() {
        wait_until(|waker| queue.poll_capacity(None, waker).then_some(()));
    }
}

#[test]
fn producer_and_consumer_wake_each_other() {
    check_model(|| {
        let queue = Arc::new(TransferQueue::new(Some(1), true));
        let feeder_queue = Arc::clone(&queue);
        let feeder = spawn(move || {
            (0..3).for_each(|_| enqueue_blocking(&feeder_queue, QueueEntry::default()))
        });
        let numbers = [(); 3].map(|()| {
            wait_until(|waker| queue.poll_pop(None, waker))
                .transfer
                .number
        });
        assert_eq!(numbers, [0, 1, 2]);
        feeder.join().unwrap();
    });
}

#[test]
fn only_one_transfer_is_in_flight() {
    check_model(|| {
        let (queue, in_flight) = (
            Arc::new(TransferQueue::new(None, false)),
            Arc::new(AtomicUsize::new(0)),
        );
        (0..2).for_each(|_| enqueue_blocking(&queue, QueueEntry::default()));
        let consumers = [(); 2].map(|()| {
            let (queue, in_flight) = (Arc::clone(&queue), Arc::clone(&in_flight));
            spawn(move || {
                let _delivery = wait_until(|waker| queue.poll_pop(None, waker));
                assert_eq!(in_flight.fetch_add(1, Ordering::SeqCst), 0);
                in_flight.fetch_sub(1, Ordering::SeqCst);
            })
        });
        consumers
            .into_iter()
            .for_each(|consumer| consumer.join().unwrap());
    });
}

#[test]
fn a_completion_fires_once_when_a_dequeue_races_a_reset() {
    check_model(|| {
        let (queue, fired) = (
            Arc::new(TransferQueue::new(None, false)),
            Arc::new(AtomicUsize::new(0)),
        );
        let counter = Arc::clone(&fired);
        enqueue_blocking(
            &queue,
            QueueEntry {
                completion: Completion::new(move |_| _ = counter.fetch_add(1, Ordering::SeqCst)),
                ..QueueEntry::default()
            },
        );
        let resetter_queue = Arc::clone(&queue);
        let resetter = spawn(move || resetter_queue.clear());
        if let Some(mut delivery) = queue.poll_pop(None, None) {
            delivery.entry.completion.invoke(Ok(()));
        }
        resetter.join().unwrap();
        assert_eq!(fired.load(Ordering::SeqCst), 1);
    });
}

#[test]
fn releasing_stream_wakes_borrower() {
    check_model(|| {
        let pool = StreamPool::new(Some(1));
        let request = StreamRequest {
            device: 0,
            priority: Priority::Default,
            purpose: StreamPurpose::Async,
            thunk: None,
        };
        let borrowers = [(); 3].map(|()| {
            let pool = Arc::clone(&pool);
            spawn(move || wait_until(|waker| pool.poll_borrow(0, request, 1, waker)).id())
        });
        assert_eq!(borrowers.map(|borrower| borrower.join().unwrap()), [0; 3]);
    });
}

#[test]
fn consecutive_rendezvous_do_not_mix_payloads() {
    check_model(|| {
        let rendezvous = Arc::new(Rendezvous::default());
        let key = RendezvousKey {
            kernel: KernelId::default(),
            stage: 0,
            channel: None,
            async_thunk: None,
            group: 0,
        };
        let ranks = [0, 1].map(|device| {
            let rendezvous = Arc::clone(&rendezvous);
            spawn(move || {
                for round in 0..2 {
                    let rendezvous_state =
                        rendezvous.arrive(key, &[0, 1], device, ThunkId::default(), vec![round]);
                    assert!(
                        wait_until(|waker| rendezvous_state.poll_payloads(waker))
                            .iter()
                            .all(|(_, bytes)| **bytes == [round])
                    );
                }
            })
        });
        ranks.into_iter().for_each(|rank| rank.join().unwrap());
    });
}

#[test]
fn ending_run_wakes_blocked_waiter() {
    check_model(|| {
        let run = Arc::new((ExecutionControl::default(), WaitTable::default()));
        let stopper_run = Arc::clone(&run);
        let stopper = spawn(move || {
            stopper_run.0.end_run(Outcome::Stopped {
                message: String::new(),
                thunk: None,
            });
            stopper_run.1.wake_all();
        });
        let waiter = Waiter {
            device: 0,
            on_host: false,
            wait: Wait {
                thunk: None,
                since: 1,
                cause: WaitCause::Stream,
            },
        };
        loom::future::block_on(
            run.1
                .wait_until(waiter, |_| run.0.is_halted().then_some(())),
        );
        stopper.join().unwrap();
        assert!(run.1.list_waiters().is_empty());
    });
}

#[test]
fn a_task_that_waits_is_resumed_by_either_worker() {
    check_model(|| {
        let (pool, queue, dequeue_count) = (
            Arc::new(WorkerPool::new(2)),
            Arc::new(TransferQueue::new(None, false)),
            Arc::new(AtomicUsize::new(0)),
        );
        let worker_pool = Arc::clone(&pool);
        let worker = spawn(move || worker_pool.run_worker());
        let (task_queue, counter) = (Arc::clone(&queue), Arc::clone(&dequeue_count));
        pool.spawn(async move {
            poll_until(|waker| task_queue.poll_pop(None, waker).map(drop)).await;
            counter.fetch_add(1, Ordering::SeqCst);
        });
        pool.spawn(async move { enqueue_blocking(&queue, QueueEntry::default()) });
        pool.run_until_tasks_finish();
        assert_eq!(dequeue_count.load(Ordering::SeqCst), 1);
        pool.close();
        worker.join().unwrap();
    });
}

#[test]
fn for_each_runs_every_chunk_once_before_returning() {
    check_model(|| {
        let pool = Arc::new(WorkerPool::new(2));
        let worker_pool = Arc::clone(&pool);
        let worker = spawn(move || worker_pool.run_worker());
        let done = [(); 2].map(|()| AtomicUsize::new(0));
        pool.for_each(2, &|chunk| _ = done[chunk].fetch_add(1, Ordering::Relaxed));
        assert_eq!(
            done.each_ref().map(|count| count.load(Ordering::Relaxed)),
            [1, 1]
        );
        pool.close();
        worker.join().unwrap();
    });
}
