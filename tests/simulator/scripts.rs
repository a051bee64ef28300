//! Lets clients and protocols with many steps be written as `async` functions, run by the world's own queue.
//!
//! While a script runs, the world is lent to it, and [`world`] reaches it.

use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use logmill_broker::sim::{Appended, Proposal};
use logmill_proto::v1::{Error, ErrorCode};

use crate::{network::Peer, node::Address, world::World};

thread_local! {
    static LENT: RefCell<World> = RefCell::new(World::new(0, 0));
    static RUNNING: RefCell<Option<Rc<Script>>> = const { RefCell::new(None) };
}

struct Script {
    future: RefCell<Pin<Box<dyn Future<Output = ()>>>>,
    /// The node and boot that it pauses and dies with.
    host: Option<(usize, u64)>,
}

impl World {
    pub fn spawn(&mut self, host: Peer, future: impl Future<Output = ()> + 'static) {
        let host = host.map(|node| (node, self.nodes[node].boots));
        self.resume(Rc::new(Script { future: RefCell::new(Box::pin(future)), host }));
    }

    fn resume(&mut self, script: Rc<Script>) {
        self.after(0, move |world| match script.host {
            None => world.poll(&script),
            Some((node, boots)) => world.on_node(node, move |world| {
                if world.nodes[node].boots == boots {
                    world.poll(&script);
                }
            }),
        });
    }

    fn poll(&mut self, script: &Rc<Script>) {
        LENT.with_borrow_mut(|lent| std::mem::swap(lent, self));
        RUNNING.set(Some(script.clone()));
        let poll = || script.future.borrow_mut().as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let outcome = catch_unwind(AssertUnwindSafe(poll));
        LENT.with_borrow_mut(|lent| std::mem::swap(lent, self));
        if let Err(violation) = outcome {
            resume_unwind(violation);
        }
    }
}

pub fn world<T>(work: impl FnOnce(&mut World) -> T) -> T {
    LENT.with_borrow_mut(work)
}

/// Ends a wait. Only the first call counts.
pub type Finish<T> = Rc<dyn Fn(&mut World, T)>;

/// Starts something, and waits until that calls its [`Finish`], or for this long.
pub async fn wait<T: 'static>(timeout: u64, start: impl FnOnce(&mut World, Finish<T>)) -> Option<T> {
    let outcome = Rc::new(Cell::new(None));
    let (script, given) = (Cell::new(RUNNING.take()), outcome.clone());
    let finish = Rc::new(move |world: &mut World, value: Option<T>| {
        if let Some(script) = script.take() {
            given.set(Some(value));
            world.resume(script);
        }
    });
    world(|world| {
        let give_up = finish.clone();
        world.after(timeout, move |world| give_up(world, None));
        start(world, Rc::new(move |world: &mut World, value| finish(world, Some(value))));
    });
    let mut has_yielded = false;
    std::future::poll_fn(|_| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(outcome.take().flatten()),
        false => Poll::Pending,
    })
    .await
}

pub async fn sleep(time: u64) {
    wait::<()>(time, |_, _| {}).await;
}

/// Answers a call, from the node that serves it.
pub type Respond<T> = Box<dyn FnOnce(&mut World, Result<T, Error>)>;

/// Who calls a group's leader, and how.
#[derive(Clone, Copy)]
pub struct Caller {
    pub from: Peer,
    /// Its calls may arrive twice, and it makes them again when their outcome is unknown.
    pub repeats: bool,
    pub timeout: u64,
}

impl Caller {
    pub fn on(node: usize) -> Self {
        Self { from: Some(node), repeats: true, timeout: 400 }
    }

    /// Has `serve` run at the group's likely leader, with a few retries.
    pub async fn call<T: 'static>(
        self,
        group: usize,
        serve: impl FnOnce(&mut World, Address, Respond<T>) + Clone + 'static,
    ) -> Result<T, Error> {
        let is_passing = |code: ErrorCode| code.is_retriable() && (self.repeats || !code.may_have_happened());
        for _ in 0..6 {
            match self.attempt(group, serve.clone()).await {
                Err(error) if is_passing(error.code()) => sleep(30).await,
                outcome => return outcome,
            }
        }
        self.attempt(group, serve).await
    }

    async fn attempt<T: 'static>(
        self,
        group: usize,
        serve: impl FnOnce(&mut World, Address, Respond<T>) + Clone + 'static,
    ) -> Result<T, Error> {
        let answer = wait(self.timeout, |world, finish| {
            let node = world.likely_leader(group);
            let respond = move |world: &mut World, answer| {
                world.send_at_most_once(Some(node), self.from, move |world| finish(world, answer));
            };
            let arrive = move |world: &mut World| {
                if !world.nodes[node].up {
                    return respond(world, Err(not_here()));
                }
                world.on_node(node, move |world| match world.local(node, group).map(|hosted| hosted.life) {
                    Some(life) => serve(world, life.address, Box::new(respond)),
                    None => respond(world, Err(not_here())),
                });
            };
            match self.repeats {
                true => world.send(self.from, Some(node), arrive),
                false => world.send_at_most_once(self.from, Some(node), arrive),
            }
        });
        answer.await.unwrap_or_else(|| Err(Error::new(ErrorCode::OutcomeUnknown, "no answer")))
    }

    pub async fn propose(self, group: usize, proposal: Proposal) -> Result<Appended, Error> {
        let serve = move |world: &mut World, address, respond| {
            world.input(address, |replica, now| replica.propose(now, proposal, respond));
        };
        self.call(group, serve).await
    }

    pub async fn confirm(self, group: usize) -> Result<Appended, Error> {
        self.call(group, |world, address, respond| {
            world.input(address, |replica, _| replica.confirm(respond))
        })
        .await
    }
}

pub fn not_here() -> Error {
    Error::new(ErrorCode::NotLeader, "this node does not serve it")
}
