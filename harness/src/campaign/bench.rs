//! A guest that runs one step after another, for as long as it stays healthy.

use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use cxemu_emu::control::{self, Request};
use serde::de::DeserializeOwned;

use super::Campaign;
use crate::guest::threads::or_panic;
use crate::guest::{Cache, Guest, Monitor, Outcome, POLL, Scratch, Streams, Trouble};

/// A part of a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Step {
    Setup,
    Workload,
    Check,
    CleanUp,
}

/// How a step ended.
#[derive(Debug)]
pub(super) struct Answer {
    /// `None` if it did not end.
    pub status: Option<u8>,
    /// Whether the kernel has had an oops or a `WARN`.
    pub troubled: bool,
    pub output: String,
}

impl Answer {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        let [status, taint, output] = text.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
        let troubled = Trouble::of_taint(taint.parse().ok()?).is_some();
        Some(Self { status: status.parse().ok(), troubled, output: output.into() })
    }
}

pub(super) struct Bench {
    requests: Option<PipeWriter>,
    answers: Receiver<Answer>,
    guest: Option<JoinHandle<Result<Outcome>>>,
    /// The user's, and one that stops only this guest.
    user: Monitor,
    own: Monitor,
    /// The guest ends a step that is late, and the session a guest that is frozen. This is for
    /// a guest that does neither.
    patience: Duration,
    control: PathBuf,
    _scratch: Scratch,
}

impl Bench {
    /// Starts to boot. The first step waits for that.
    pub fn start(campaign: &Campaign, guest: &Guest, cache: &Cache) -> Result<Self> {
        let scratch = cache.scratch()?;
        let control = guest.control.clone().unwrap_or_else(|| scratch.socket_path("control"));
        let ((stdin, requests), (answers, stdout)) = (io::pipe()?, io::pipe()?);
        let (stdin, stdout, stderr) = (Box::new(stdin), Box::new(stdout), Box::new(io::stderr()));
        let streams = Streams { stdin, stdout, stderr, terminal: false };

        let Campaign { setup, workload, check, step_seconds, .. } = campaign;
        let agent = ["bash", "-c", include_str!("agent"), "agent", &step_seconds.to_string()];
        let scripts = [setup, workload, check, include_str!("clean-up")];
        let command: Vec<_> = agent.into_iter().chain(scripts).map(str::to_owned).collect();
        let patience =
            Duration::from_secs((*step_seconds).into()) + guest.boot_timeout + guest.hang_timeout;
        let guest = Guest { control: Some(control.clone()), ..guest.clone() };
        let (user, own, mut cache) = (cache.monitor.clone(), Monitor::default(), cache.clone());
        cache.monitor = own.clone();
        let guest = Some(thread::spawn(move || guest.run(&cache, &command, streams)));

        let (sender, receiver) = bounded(1);
        thread::spawn(move || {
            let answers = BufReader::new(answers).split(0).map_while(Result::ok);
            answers
                .map_while(|bytes| Answer::parse(&bytes))
                .try_for_each(|answer| sender.send(answer))
        });
        let requests = Some(requests);
        Ok(Self {
            requests,
            answers: receiver,
            guest,
            user,
            own,
            patience,
            control,
            _scratch: scratch,
        })
    }

    /// Runs a step; if `strict`, up to its first command that fails. `None` if the guest is gone.
    pub fn run(&mut self, step: Step, strict: bool) -> Result<Option<Answer>> {
        let line = format!("{} -{}c\n", step as u8, if strict { "e" } else { "" });
        // A guest that is gone gives no answer either.
        let _ = self.requests.as_mut().map(|requests| requests.write_all(line.as_bytes()));
        let deadline = Instant::now() + self.patience;
        loop {
            self.user.check()?;
            match self.answers.recv_timeout(POLL) {
                Ok(answer) => return Ok(Some(answer)),
                Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => {}
                Err(_) => return Ok(None),
            }
        }
    }

    /// Asks the cards. `None` if they are gone.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<T>> {
        match control::request(&self.control, request) {
            Ok(reply) => Ok(Some(serde_json::from_value(reply)?)),
            Err(control::ClientError::Unreachable(..)) => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Lets the guest end. `None` if it had to be stopped.
    pub fn finish(mut self) -> Result<Option<Outcome>> {
        self.requests = None;
        let deadline = Instant::now() + self.patience;
        let ended = || self.guest.as_ref().is_some_and(JoinHandle::is_finished);
        self.user.wait_for(|| Ok((ended() || Instant::now() >= deadline).then_some(())))?;
        let Some(guest) = self.guest.take_if(|guest| guest.is_finished()) else { return Ok(None) };
        or_panic(guest.join()).context("a guest of the campaign failed").map(Some)
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.own.interrupted.store(true, Ordering::Relaxed);
        // It ends with the interruption, which is no news.
        drop(self.guest.take().map(JoinHandle::join));
    }
}
